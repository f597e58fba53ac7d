"""An NVIDIA GPU as a `Backend`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from hybridize._compiler.backend import Evicted, FusionLimits, Record
from hybridize._compiler.fused_attention import LowerAttention
from hybridize._compiler.layout import ChooseLayout
from hybridize._compiler.options import Options
from hybridize._compiler.rewriting import Declined, Pass
from hybridize._compiler.schedule import Schedule
from hybridize._cuda import finding
from hybridize._cuda.graph_code import GraphCode
from hybridize._cuda.kernels.loops import MOST_LOOPS
from hybridize._cuda.lowering import LowerNarrowWeights, SelectKernels
from hybridize._ir import Value
from hybridize._ops.attention import Attending
from hybridize._ops.narrow import Dequantize
from hybridize._ops.op import Composite


@dataclass(frozen=True)
class CudaBackend:
    index: int = 0

    stamp = "cuda"
    limits = FusionLimits(
        deepest_chain=48,
        longest_epilogue=24,  # the tile that it works on already fills half the registers
        largest_merge=64,
        largest_group=MOST_LOOPS,
        most_row_stages=10,
        row_lengths=range(2, 1 << 14),  # longer rows are better shared among programs
        summarizes_columns=False,  # a column spans many programs
    )

    @property
    def name(self) -> str:
        return f"sm_{finding.architecture(self.index)}"

    def keeps_whole(self, op: Composite) -> bool:
        return isinstance(op, Attending | Dequantize)

    def lowering_passes(
        self, declined: list[Declined], options: Options, weights: Sequence[int]
    ) -> dict[str, Pass]:
        return {
            "lower_attention": LowerAttention(declined, self.keeps_whole),
            "channels_last": ChooseLayout(declined),
            "lower_narrow_weights": LowerNarrowWeights(declined, options),
            "select_kernels": SelectKernels(declined, options),
        }

    def generate(self, schedule: Schedule, fixed: Sequence[Value], monitored: bool) -> GraphCode:
        return GraphCode(schedule, fixed, self.index)

    def restore(self, record: Record) -> NoReturn:
        raise Evicted  # nothing was recorded: Python drives the schedule, and so needs all of it
