"""The CPU as a `Backend`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hybridize._compiler.backend import FusionLimits, Record
from hybridize._cpu.runtime import abi
from hybridize._cpu.runtime.loaded_code import Binary
from hybridize._cpu.target import Target
from hybridize._ops.attention import Attending
from hybridize._ops.narrow import Dequantize

if TYPE_CHECKING:  # code from the cache runs without the compiler, which is slow to import
    from hybridize._compiler.options import Options
    from hybridize._compiler.rewriting import Declined, Pass
    from hybridize._compiler.schedule import Schedule
    from hybridize._cpu.driver import GraphCode
    from hybridize._ir import Value
    from hybridize._ops.op import Composite


@dataclass(frozen=True)
class CpuBackend:
    target: Target

    limits = FusionLimits(
        deepest_chain=48,  # keeps kernels, and the recursion that builds them, of a sane size
        longest_epilogue=32,
        largest_merge=96,
        largest_group=512,  # their arguments are all on the stack at once
        most_row_stages=10,
        # Shorter rows would leave lanes idle, and longer ones are better shared among threads.
        row_lengths=range(8, 1 << 16),
    )

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def stamp(self) -> str:
        return f"{self.target} {abi.runtime_unit(self.target).key}"

    def keeps_whole(self, op: Composite) -> bool:
        return isinstance(op, Attending | Dequantize)

    def lowering_passes(
        self, declined: list[Declined], options: Options, weights: Sequence[int]
    ) -> dict[str, Pass]:
        from hybridize._compiler.fused_attention import LowerAttention
        from hybridize._compiler.layout import ChooseLayout
        from hybridize._cpu.narrow import LowerNarrowWeights
        from hybridize._cpu.selection import SelectAlgorithms

        return {
            "lower_attention": LowerAttention(declined, self.keeps_whole),
            "channels_last": ChooseLayout(declined),
            "lower_narrow_weights": LowerNarrowWeights(declined, self.target),
            "select_algorithms": SelectAlgorithms(declined, self.target, options, weights),
        }

    def generate(self, schedule: Schedule, fixed: Sequence[Value], monitored: bool) -> GraphCode:
        from hybridize._cpu.driver import Driver

        return Driver(self.target, schedule, monitored).build(fixed)

    def restore(self, record: Record) -> Binary:
        return Binary.restored(record)
