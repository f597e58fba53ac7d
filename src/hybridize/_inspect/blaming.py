"""Finding the pass and the kernel that made a compiled graph differ from its NumPy evaluation."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from hybridize._compiler.options import TO_LAST
from hybridize._compiler.schedule import Kernel
from hybridize._errors import HybridizeError
from hybridize._inspect.comparing import Tolerance
from hybridize._inspect.kernels import KernelReport, describe_kernels, known_sizes
from hybridize._inspect.stages import graphs_after_passes
from hybridize._ir import Graph, Node, Source, Value
from hybridize._ir.printer import Printer
from hybridize._ops.mode import mode, no_grad
from hybridize._ops.op import Array
from hybridize._ops.replay import Replay, evaluate_graph
from hybridize._ops.tensor import Tensor, array_of, wrap
from hybridize._runtime.executable import Executable
from hybridize._runtime.watching import recompiled

CODE_GENERATION = "code_generation"
# In a loop, only this many trips of each node are kept and compared.
_MOST_TRIPS = 32


class Reference(Replay):
    """The NumPy evaluation of a graph, with every value that each operation gave."""

    def __init__(self, graph: Graph, arrays: Sequence[Array]) -> None:
        super().__init__()
        self.given: dict[Source, list[Array]] = defaultdict(list)
        self._trips: dict[Node, int] = defaultdict(int)
        previous, mode.use_kernels = mode.use_kernels, False
        try:
            with no_grad():
                results = self.call(graph, [wrap(np.asarray(array)) for array in arrays])
            self.results = list(map(array_of, results))
        finally:
            mode.use_kernels = previous

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        results = super().node(node, operands)
        self._trips[node] += 1
        if self._trips[node] <= _MOST_TRIPS:
            self.given[node.source] += [array_of(result) for result in results]
        return results

    def candidates(self, source: Source, like: Array) -> Iterator[Array]:
        """What an operation gave, in each layout in which a kernel might hold it."""
        for array in self.given[source]:
            if (array.dtype, array.size) == (like.dtype, like.size):
                yield array.reshape(like.shape)
                if array.ndim == 4:
                    yield array.transpose(TO_LAST).reshape(like.shape)


def guilty_pass(
    executable: Executable, arrays: Sequence[Array], expected: list[Array], tolerance: Tolerance
) -> str:
    executable = recompiled(executable, device=executable.location(arrays).device)
    last = executable.channels_last_inputs(arrays)
    moved = [a.transpose(TO_LAST) if i in last else a for i, a in enumerate(arrays)]
    for name, graph in graphs_after_passes(executable, last):
        try:
            if not tolerance.agree(evaluate_graph(graph, moved), expected):
                return name
        except HybridizeError:
            return name
    # These two leave no graph that NumPy could evaluate, so each is tried by leaving it out.
    for name in ("prologue", "fuse"):
        disabled = executable.options.disabled | {name}
        without = recompiled(executable, disabled=disabled)
        if tolerance.agree(without.run(arrays), expected):
            return name
    return CODE_GENERATION


def guilty_kernel(
    executable: Executable, arrays: Sequence[Array], reference: Reference, tolerance: Tolerance
) -> KernelReport | None:
    """The first kernel to give a wrong value that reaches the results.

    A pass may rightly move work from one operation to the next. So a value that differs counts only
    if no correct value lies between it and the results.
    """
    module = executable.select(arrays, monitored=True)[0].plan.main
    graph = module.schedule.graph
    correct: dict[Value, bool] = {}
    wrong: list[tuple[Kernel, Value]] = []
    trips: dict[Kernel, int] = defaultdict(int)

    def monitor(kernel: Kernel, start: int, end: int, outputs: Sequence[Array]) -> None:
        trips[kernel] += 1
        for value, array in zip(kernel.outputs, outputs, strict=True):
            if value.producer is None or trips[kernel] > _MOST_TRIPS:
                continue
            candidates = list(reference.candidates(value.producer.source, array))
            if candidates:
                matches = any(tolerance.agree([array], [each]) for each in candidates)
                correct[value] = correct.get(value, True) and matches
                wrong.extend([] if matches else [(kernel, value)])

    executable.run(arrays, monitor)
    suspects = _behind_results(graph, {value for value, ok in correct.items() if ok})
    first = next((kernel for kernel, value in wrong if value in suspects), None)
    reports = describe_kernels(module, known_sizes(executable.graph, arrays), Printer())
    return next((report for report in reports if report._kernel is first), None)


def _behind_results(graph: Graph, correct: set[Value]) -> set[Value]:
    found: set[Value] = set()
    pending = list(graph.results)
    while pending:
        value = pending.pop()
        if value not in found and value not in correct:
            found.add(value)
            if (node := value.producer) is not None:
                pending += [*node.operands, *(v for region in node.regions for v in region.results)]
    return found
