"""What a caller may ask of the compiler."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from hybridize._errors import ArgumentError
from hybridize._ir import Graph
from hybridize._ops.narrow import check_format

# The axes of an image as users see it and with its channels last, from one to the other.
TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
# The passes without which the result is slower but the same.
OPTIONAL_PASSES = (
    "loop_products", "fold_batch_norm", "attention", "trim_rows", "mix_before_enlarging",
    "grow_in_place", "winograd", "skip_zeros", "hoist", "prologue", "fuse",
)  # fmt: skip


@dataclass(frozen=True)
class Options:
    precision: str = "float32"
    device: str = "cpu"
    weights: str | None = None  # the narrow form in which large weights are kept
    disabled: frozenset[str] = frozenset()
    # Called after each pass with its name and a graph that takes and gives what the first did.
    after_pass: Callable[[str, Graph], None] | None = None

    def __post_init__(self) -> None:
        if self.precision not in ("float32", "bfloat16"):
            raise ArgumentError(f"precision is 'float32' or 'bfloat16', not {self.precision!r}.")
        check_format(self.weights)
        for name in self.disabled.difference(OPTIONAL_PASSES):
            known = ", ".join(OPTIONAL_PASSES)
            raise ArgumentError(
                f"No pass named {name!r} can be switched off. Choose from: {known}."
            )


DEFAULTS = Options()
