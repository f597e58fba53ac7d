"""A schedule with the Triton source of each of its kernels."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from hybridize._compiler import memory
from hybridize._compiler.backend import Resources
from hybridize._compiler.schedule import Kernel, Schedule
from hybridize._cuda import finding, kernels, scalars
from hybridize._cuda.compiling import Cubin, compile_all
from hybridize._cuda.kernels.writer import Code, Function
from hybridize._ir import Block, Dim, Symbol, Value

if TYPE_CHECKING:
    from hybridize._cuda.running import LoadedGraph


class KernelCode:
    """A kernel as reports see it."""

    def __init__(self, code: Code, owner: GraphCode) -> None:
        self.algorithm, self.flops = code.algorithm, code.flops
        self._functions = list(dict.fromkeys(launch.function for launch in code.launches))
        self._owner = owner

    def source(self) -> str:
        return "\n\n".join(function.source for function in self._functions)

    def assembly(self) -> str:
        return "\n\n".join(self._owner.cubins[function].ptx for function in self._functions)

    def resources(self) -> Resources:
        cubins = [self._owner.cubins[function] for function in self._functions]
        needs = ((c.registers, c.shared_bytes, c.spilled_bytes) for c in cubins)
        return Resources(*map(max, zip((0, 0, 0), *needs, strict=True)))


class GraphCode:
    """It is its own `Binary` too: cubins are cached one by one, when they are loaded."""

    def __init__(self, schedule: Schedule, fixed: Sequence[Value], index: int) -> None:
        self.schedule = scalars.with_spare_kernels(schedule)
        self.fixed, self.index = fixed, index
        unchanging = set(fixed)
        self.inputs = [value for value in schedule.graph.parameters if value not in unchanging]
        self.kernels = {kernel: kernels.generate(kernel) for kernel in self.schedule.kernels()}

    @property
    def functions(self) -> list[Function]:
        return [launch.function for code in self.kernels.values() for launch in code.launches]

    @functools.cached_property
    def codes(self) -> Mapping[Kernel, KernelCode]:
        return {kernel: KernelCode(code, self) for kernel, code in self.kernels.items()}

    @functools.cached_property
    def cubins(self) -> dict[Function, Cubin]:
        return compile_all(self.functions, finding.architecture(self.index))

    def scratch_bytes(self, known: Mapping[Symbol, Dim]) -> int:
        """The most that kernels' outputs take at once."""
        return self._peak(self.schedule.graph, known)

    def _peak(self, block: Block, known: Mapping[Symbol, Dim]) -> int:
        steps = self.schedule.steps[block]
        dying = memory.last_uses(block, steps, [])
        alive: dict[Value, int] = {}
        peak = 0
        for step in steps:
            inner = 0
            if isinstance(step, Kernel):
                for value in step.outputs:
                    alive[value] = memory.evaluated(
                        value.type.size * value.dtype.itemsize, known, 1
                    )
            else:
                inner = max((self._peak(region, known) for region in step.regions), default=0)
            peak = max(peak, sum(alive.values()) + inner)
            for value in dying[step]:
                alive.pop(value, None)
        return peak

    def binary(self) -> GraphCode:
        return self

    def record(self) -> None:
        return None

    def load(self) -> LoadedGraph:
        from hybridize._cuda.running import LoadedGraph

        return LoadedGraph(self, finding.find_device(self.index))
