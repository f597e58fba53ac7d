"""The tape of eager mode, and the walk back along it."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from hybridize._errors import ArgumentError, GradientError
from hybridize._ops import checks, creation, devices, elementwise
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.mode import set_grad_enabled
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, array_of, trace_of, wrap

_serials = itertools.count()


class Leaf:
    """Stands on the tape for a tensor whose `.grad` is wanted, across changes of its value."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = weakref.ref(tensor)


class Entry:
    """One application of an op. It holds values, not cells, so later writes cannot reach it."""

    __slots__ = ("op", "operands", "results", "serial")

    def __init__(self, op: Op, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        self.op = op
        self.operands = operands
        self.results = [array_of(result) for result in results]
        self.serial = next(_serials)


# Where a tensor came from, and which of the results there it is.
Edge = tuple[Leaf | Entry | None, int]
# The edge of a graph value that needs a gradient. Graphs are differentiated without a tape.
IN_GRAPH: Edge = (None, 0)


class CallEntry(Entry):
    """The call of a whole graph. It may have hundreds of operands, so they are made on demand.

    `op.inputs` and `op.outputs` say which of the graph's arrays are its operands and results.
    """

    __slots__ = ("arrays", "edges", "outputs")

    def __init__(
        self, op: Any, arrays: list[Array], edges: list[Edge | None], outputs: list[Array]
    ) -> None:
        self.op = op
        self.arrays = arrays
        self.edges = edges
        self.outputs = outputs
        self.serial = next(_serials)

    def __getattr__(self, name: str) -> Any:
        op: Any = self.op
        operands = [wrap(self.arrays[position]) for position in op.inputs]
        for operand, position in zip(operands, op.inputs, strict=True):
            operand._edge = self.edges[position]
        self.operands = operands  # only now: another thread would take them for constants
        self.results = [self.outputs[position] for position in op.outputs]
        return object.__getattribute__(self, name)


def record(op: Op, operands: Sequence[Tensor], results: Sequence[Tensor]) -> None:
    floats = [index for index, result in enumerate(results) if result.dtype.kind == "f"]
    if floats:
        entry = Entry(op, [operand._snapshot() for operand in operands], results)
        for index in floats:
            results[index]._edge = (entry, index)


def history(edges: Iterable[Edge | None]) -> set[Entry]:
    """The entries that these edges lead to, directly or not."""
    found: set[Entry] = set()
    pending = list(edges)
    while pending:
        edge = pending.pop()
        if edge is not None and isinstance(edge[0], Entry) and edge[0] not in found:
            found.add(edge[0])
            pending += [operand._edge for operand in edge[0].operands]
    return found


def _entries_behind(edges: Sequence[Edge | None], targets: set[Edge] | None) -> list[Entry]:
    """The entries between the edges and the targets (or any leaf), newest first."""
    entries = sorted(history(edges), key=lambda entry: entry.serial)
    if targets is None:
        return entries[::-1]
    useful: dict[Any, None] = {}
    for entry in entries:
        behind = [operand._edge for operand in entry.operands if operand._edge]
        if any(edge in targets or edge[0] in useful for edge in behind):
            useful[entry] = None
    return list(useful)[::-1]


def _propagate(
    outputs: Sequence[Tensor], seeds: Sequence[Tensor], targets: set[Edge] | None
) -> dict[Edge, Tensor]:
    """The gradients of the targets or, without targets, of all the leaves that are reached."""
    grads: dict[Edge, Tensor] = {}

    def accumulate(tensor: Tensor, grad: Tensor | None) -> None:
        if (edge := tensor._edge) is not None and grad is not None:
            grad = devices.beside(grad, tensor)
            grads[edge] = grads[edge] + grad if edge in grads else grad

    def is_needed(edge: Edge | None) -> bool:
        return edge is not None and (targets is None or edge in targets or edge[0] in on_path)

    for output, seed in zip(outputs, seeds, strict=True):
        accumulate(output, seed)
    entries = _entries_behind([output._edge for output in outputs], targets)
    on_path = set(entries)
    for entry in entries:
        edges: list[Edge] = [(entry, index) for index in range(len(entry.results))]
        incoming = [grads.get(e) if targets and e in targets else grads.pop(e, None) for e in edges]
        if all(grad is None for grad in incoming):
            continue
        results = [wrap(data) for data in entry.results]
        for result, edge in zip(results, edges, strict=True):
            result._edge = edge if result.dtype.kind == "f" else None
        needed = [is_needed(operand._edge) for operand in entry.operands]
        if DeviceArray.in_use:
            with devices.following(devices.gpu_among(entry.results, strict=False)):
                outgoing = entry.op.gradients(incoming, results, entry.operands, needed)
        else:
            outgoing = entry.op.gradients(incoming, results, entry.operands, needed)
        for operand, wanted, grad in zip(entry.operands, needed, outgoing, strict=True):
            accumulate(operand, grad if wanted else None)
    return grads


def _seed(output: Tensor, grad: Any) -> Tensor:
    if not output.requires_grad:
        raise GradientError(
            "This tensor does not depend on anything that requires a gradient. Pass "
            "requires_grad=True to its inputs, and compute it outside no_grad()."
        )
    if grad is None:
        if output.type.size != 1:
            raise GradientError(
                f"A tensor of shape {output.type.shape} has no single gradient. "
                "Reduce it first, say with .sum(), or pass the gradient of each element."
            )
        return creation.full_like(output, 1)
    seed = elementwise.astype(creation.as_tensor(grad), output.dtype)
    message = "A gradient of shape {} was given for a tensor of shape {}. They must be the same."
    shapes = seed.type.shape, output.type.shape
    checks.require_same_shape(*shapes, message, *shapes)
    return seed


def backward(output: Tensor, grad: Any = None, create_graph: bool = False) -> None:
    """Add the gradient of `output` to the `.grad` of each leaf that it depends on."""
    seed = _seed(output, grad)
    if trace := trace_of([output]):
        trace.backward(output, seed, create_graph)
        return
    with set_grad_enabled(create_graph):
        for (origin, _), total in _propagate([output], [seed], None).items():
            leaf = origin.tensor() if isinstance(origin, Leaf) else None
            if leaf is not None and leaf.requires_grad:
                total = total._snapshot() if create_graph else total.detach()
                leaf._grad = total if (old := leaf._gradient()) is None else old + total


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) or hasattr(items, "__next__") else [items]


def reached_gradients(
    ends: Sequence[Tensor], seeds: Sequence[Tensor], starts: Sequence[Tensor]
) -> list[Tensor | None]:
    """The gradient of each start, or None where no end depends on it."""
    edges: list[Any] = [start._edge for start in starts]
    reached = _propagate(ends, seeds, set(edges))
    return [reached.get(edge) for edge in edges]


def grad(outputs: Any, inputs: Any, create_graph: bool = False, *, grad_outputs: Any = None) -> Any:
    """The gradients of `outputs` with respect to `inputs`, leaving every `.grad` as it is.

    One input gives one tensor and a sequence gives a tuple. An input that was not used gets zeros.
    With `create_graph`, the gradients can be differentiated in turn.
    """
    if isinstance(create_graph, Tensor | list | tuple):  # where PyTorch has `grad_outputs`
        raise ArgumentError("The third argument of grad is create_graph. Write grad_outputs=.")
    ends, starts = _listed(outputs), _listed(inputs)
    given = [None] * len(ends) if grad_outputs is None else _listed(grad_outputs)
    if len(given) != len(ends):
        raise ArgumentError(f"There are {len(given)} grad_outputs for {len(ends)} outputs.")
    if not all(isinstance(end, Tensor) for end in ends):
        raise GradientError("The outputs of grad must be tensors. A Python number has no gradient.")
    for position, start in enumerate(starts):
        if not (isinstance(start, Tensor) and start.requires_grad):
            raise GradientError(
                f"Input {position} of grad does not require a gradient. "
                "Create it with requires_grad=True."
            )
    used = [(end, seed) for end, seed in zip(ends, given, strict=True) if end.requires_grad]
    ends, seeds = [end for end, _ in used], [_seed(*pair) for pair in used]
    if trace := trace_of([*ends, *starts]):
        found = trace.gradients(ends, seeds, starts, create_graph)
    else:
        with set_grad_enabled(create_graph):
            found = reached_gradients(ends, seeds, starts)
    results = tuple(
        creation.full_like(start, 0) if g is None else g._snapshot() if create_graph else g.detach()
        for start, g in zip(starts, found, strict=True)
    )
    return results[0] if isinstance(inputs, Tensor) else results
