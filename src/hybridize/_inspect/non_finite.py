"""`hz.detect_nan`: stopping at the operation that first makes a NaN or an infinity."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from hybridize._compiler.schedule import Kernel
from hybridize._errors import HybridizeError
from hybridize._inspect.kernels import reports_by_kernel
from hybridize._inspect.wording import array_types, chain, user_name
from hybridize._ir import Graph, Node, Source, Value
from hybridize._ops.checks import Print
from hybridize._ops.device_array import CPU
from hybridize._ops.devices import following
from hybridize._ops.mode import eagerly, no_grad
from hybridize._ops.op import Array, Op
from hybridize._ops.replay import Replay
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._runtime.watching import Run, Watcher


class NonFiniteError(HybridizeError, FloatingPointError):
    """An operation made a NaN or an infinity while `detect_nan` was on."""


def _has_nan(arrays: Sequence[Array]) -> bool:
    return any(array.dtype.kind == "f" and np.isnan(array).any() for array in arrays)


def _is_finite(arrays: Sequence[Array]) -> bool:
    return all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays)


def _check(name: str, operands: Sequence[Array], results: Sequence[Array], is_given: bool) -> None:
    """An infinity that `is_given` was put there on purpose, as in a mask, and is passed on."""
    if _is_finite(results):
        return
    if not _has_nan(results):
        if is_given:
            return
        what = "made an infinity from finite inputs"
    elif _has_nan(operands):
        what = "was given NaN, by an argument or a weight"
    else:
        what = "made NaN from " + ("finite inputs" if _is_finite(operands) else "an infinity")
    raise NonFiniteError(f"{user_name(name)} {what} ({array_types(operands)}).")


class _CheckedReplay(Replay):
    """Checks what each user-level operation hands on, but not what it uses and discards."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.users = graph.users()
        self.members: dict[Source, list[Node]] = {}
        for node in graph.walk():
            self.members.setdefault(node.source, []).append(node)

    def _leaves(self, value: Value, source: Source) -> bool:
        return any(getattr(user, "source", None) is not source for user in self.users[value])

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        results = super().node(node, operands)
        pairs = zip(node.results, results, strict=True)
        handed = [array_of(result) for value, result in pairs if self._leaves(value, node.source)]
        if operands and not node.regions and not _is_finite(handed):
            self._check(node, handed)
        return results

    def _check(self, node: Node, handed: list[Array]) -> None:
        read = {v: None for n in self.members[node.source] for v in n.operands if v in self.values}
        given = [
            array_of(self.values[value])
            for value in read
            if value.producer is None
            or value.producer.source is not node.source
            or not value.producer.operands
        ]
        _check(node.source.operation, given, handed, not _is_finite(given))


class detect_nan(Watcher):
    """Within this `with` block, raise at the first operation that makes a NaN or an infinity.

    It watches eager ops and graphs, forward and backward. A graph is first run op by op, since a
    fused kernel could not say which of its lines was at fault.
    """

    def _on_eager_op(self, op: Op, operands: Sequence[Array], results: Sequence[Array]) -> None:
        if operands and not _is_finite(results):
            _check(op.name, operands, results, not _is_finite(operands))

    @contextmanager
    def _around_graph(self, run: Run) -> Iterator[None]:
        graph = run.executable.graph
        gpu = run.executable.location(run.arrays).device
        with eagerly(), no_grad(), following(None if gpu == CPU else gpu):
            results = _CheckedReplay(graph).call(graph, [wrap(array) for array in run.arrays])
        arrays = [array_of(result) for result in results]
        if any(node.op.runs_on_host or isinstance(node.op, Print) for node in graph.walk()):
            run.results = arrays  # running natively too would do these twice
        culprits: list[Kernel] = []

        def monitor(kernel: Kernel, start: int, end: int, outputs: Sequence[Array]) -> None:
            if not culprits and _has_nan(outputs):
                culprits.append(kernel)

        run.monitors.append(monitor)
        yield
        if culprits and _has_nan(run.results or ()) and not _has_nan(arrays):
            kernel = reports_by_kernel(run.executable.select(run.arrays, True)[0])[culprits[0]]
            error = NonFiniteError(
                f"The kernel {chain(kernel.ops)} made NaN, though its operations do "
                "not when run one by one. hz.verify names the pass responsible.",
                location=kernel.location,
            )
            error.layer = kernel.module
            raise error
