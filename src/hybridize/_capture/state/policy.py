"""What the captures of one function have learnt about how to treat its inputs and loops."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hybridize._capture.front_ends import FrontEnd
from hybridize._errors import Location


class Specialized(NamedTuple):
    """A free size that capture had to fix."""

    input: str
    axis: int
    value: int
    reason: str
    location: Location | None

    def __str__(self) -> str:
        place = f" at {self.location}" if self.location else ""
        fixed = f"axis {self.axis} of {self.input} is fixed at {self.value}"
        return f"{fixed}: {self.reason}{place} needs the number itself"


@dataclass
class Policy:
    """Keys name outside values (`Origin.key`) and loops (`Machine.site`)."""

    # The graph is to be saved: number arguments are inputs, and other numbers constants.
    portable: bool = False
    # Values that are fetched on each call, and values that must be constants all the same.
    changing: set[Hashable] = field(default_factory=set)
    pinned: set[Hashable] = field(default_factory=set)
    # Integer arguments that are inputs because they may count a loop's trips, and all that were tried.
    counts: set[Hashable] = field(default_factory=set)
    tried_counts: set[Hashable] = field(default_factory=set)
    replacements: Counter[Hashable] = field(default_factory=Counter)
    # By key and axis: sizes of state that change, and sizes of arguments that must not.
    free_axes: set[tuple[Hashable, int]] = field(default_factory=set)
    fixed_axes: dict[tuple[Hashable, int], tuple[str, Location | None]] = field(
        default_factory=dict
    )
    unrolled: set[Hashable] = field(default_factory=set)
    # Outside containers that are read as well as added to.
    read_containers: set[int] = field(default_factory=set)
    # Whose tensors the code works on, in the capture at hand.
    front_end: FrontEnd | None = None
    has_own_tensors: bool = False
    # For that library's code when it runs inside another graph, and so is given our tensors.
    inner_front_end: FrontEnd | None = None
    # Tensor arguments that are weights, until they have been seen to change.
    steady_arguments: set[Hashable] = field(default_factory=set)
    shares_aliases: bool = False
    # By id, for the call that is being captured: the inputs that are also reached from outside, or
    # serve as keys. The graph is for these very objects.
    by_identity: dict[int, object] = field(default_factory=dict)
    # It matters whether an argument is a tensor, a view of one or a NumPy array.
    tells_kinds: bool = False
    # A tensor that the data has picked is stored outside, where it matters which one it is.
    keeps_outside_tensors: bool = False
    # By id: the dicts that hold an object's attributes, and are also reached in another way.
    shared_namespaces: dict[int, object] = field(default_factory=dict)
    follows_grad_mode: bool = False
    # The structure and types that each call of `hz.eager` has been seen to return.
    eager_results: dict[Hashable, Any] = field(default_factory=dict)
    # Last resorts, for code that is refused otherwise.
    keeps_identities: bool = False
    keeps_numbers: bool = False
    knows_layouts: bool = False  # which of a front end's arguments are contiguous
    unrolls_all: bool = False
    pins_numbers: bool = False
    pins_sizes: bool = False
