"""What a back end supplies. It is all that the compiler and the run time know of one.

A back end lowers a graph, and makes code of the schedule that fusion then gives it. That code goes
through three stages: `GeneratedCode` can be read, a `Binary` cached, and `LoadedCode` called.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from hybridize._compiler.options import TO_FIRST

if TYPE_CHECKING:  # code from the cache runs without the compiler, which is slow to import
    from hybridize._compiler.options import Options
    from hybridize._compiler.rewriting import Declined, Pass
    from hybridize._compiler.schedule import Kernel, Schedule
    from hybridize._ir import Dim, Symbol, Value
    from hybridize._ops.op import Array, Composite
    from hybridize._ops.tensor import Tensor

# Called after each kernel with its start and end in nanoseconds, and its outputs, which are valid
# only during the call.
Monitor = Callable[["Kernel", int, int, Sequence["Array"]], None]
Record = dict[str, Any]  # what JSON can hold


@dataclass
class Spent:
    """Tensors that take results of a call, so that their old arrays may be overwritten.

    Native code does that last, with the GIL, and only to arrays that nothing else has come to hold.
    Before any Python runs again, it gives each tensor its result and adds the results to `finished`.
    """

    # By the id of its array: each tensor, and the position of its result.
    cells: dict[int, tuple[Tensor, int]]
    holders: int = 2  # of an array that nobody else can see: its tensor, and the list of arguments
    channels_last: Sequence[bool] = ()  # for each result
    finished: list[list[Array]] = field(default_factory=list)

    def expect_layouts(self, channels_last: Sequence[bool]) -> None:
        """Native code cannot give a tensor a result that has yet to be transposed."""
        self.channels_last = channels_last
        if any(channels_last):
            self.cells = {key: c for key, c in self.cells.items() if not channels_last[c[1]]}

    def results(self) -> list[Array] | None:
        """What the call has returned or, but for an interruption, would have."""
        return channels_first(self.finished[0], self.channels_last) if self.finished else None


def channels_first(results: Sequence[Array], channels_last: Sequence[bool]) -> list[Array]:
    flagged = zip(results, channels_last, strict=True)
    return [result.transpose(TO_FIRST) if last else result for result, last in flagged]


@dataclass(frozen=True)
class FusionLimits:
    deepest_chain: int  # of ops that are computed where they are read
    longest_epilogue: int
    largest_merge: int  # the nodes of a kernel that is made of two
    largest_group: int  # the independent loops that share one launch
    most_row_stages: int  # the programs of a `rows` kernel
    row_lengths: range  # for which such a kernel pays
    summarizes_columns: bool = True  # whether a product or window can reduce its result's columns


class Evicted(Exception):
    """Part of a binary from the cache is no longer there."""


class NeedsPlan(Exception):
    """Code from the cache has failed, and only its plan can say why. It has changed nothing."""


class LoadedCode(Protocol):
    def bind(self, fixed: Sequence[Array | None], expected: Sequence[int] = ()) -> object:
        """Prepare for calls with these fixed parameters. None stands for one that is never read.

        `expected` has, for each array of such a call, its id, or 0 for an input.
        """

    def __call__(
        self,
        arrays: list[Array],
        bound: Any,
        monitor: Monitor | None = None,
        spent: Spent | None = None,
    ) -> list[Array] | None:
        """None unless the weights are the bound ones, and the inputs contiguous and of the right kind.

        A back end may ignore `spent`. One that overwrites an array must do all that it describes.
        """

    def free_scratch(self) -> None: ...


class Binary(Protocol):
    def load(self) -> LoadedCode: ...

    def record(self) -> Record | None:
        """What `Backend.restore` needs in a later process, or None if that cannot be cached."""


class Resources(NamedTuple):
    """What a GPU kernel takes: shared memory for each program, and the rest for each thread."""

    registers: int
    shared_bytes: int
    spilled_bytes: int


class KernelCode(Protocol):
    algorithm: str
    flops: Dim

    def source(self) -> str: ...

    def assembly(self) -> str: ...

    def resources(self) -> Resources | None: ...


class GeneratedCode(Protocol):
    schedule: Schedule
    inputs: list[Value]  # the parameters that are not fixed

    @property
    def codes(self) -> Mapping[Kernel, KernelCode]: ...

    def scratch_bytes(self, known: Mapping[Symbol, Dim]) -> int: ...

    def binary(self) -> Binary: ...


Generated = TypeVar("Generated", bound=GeneratedCode, covariant=True)


class Backend(Protocol[Generated]):
    @property
    def name(self) -> str:
        """The target, as reports show it."""

    @property
    def stamp(self) -> str:
        """All that shapes its code, apart from this package's source: the target and its tools."""

    @property
    def limits(self) -> FusionLimits: ...

    def keeps_whole(self, op: Composite) -> bool:
        """Whether this composite reaches the lowering passes as it is, and not as its definition."""

    def lowering_passes(
        self, declined: list[Declined], options: Options, weights: Sequence[int]
    ) -> Mapping[str, Pass]:
        """The passes, in order and by name, that choose layouts and algorithms."""

    def generate(self, schedule: Schedule, fixed: Sequence[Value], monitored: bool) -> Generated:
        """`fixed` are the parameters that `LoadedCode.bind` will get, in that order."""

    def restore(self, record: Record) -> Binary: ...
