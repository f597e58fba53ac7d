"""What the stand-in for a tensor argument takes over from it, beside its value."""

from __future__ import annotations

import weakref
from typing import NamedTuple

from hybridize._capture.atoms import Held
from hybridize._errors import ArgumentError
from hybridize._marks import CAPTURE_MODULES, TRUSTED_MODULES
from hybridize._ops import sharing
from hybridize._ops.tensor import Tensor


def of_same_class(sample: Held, cell: Tensor, portable: bool) -> Tensor:
    """A graph's input as an object of the sample's class. A saved graph takes any tensor."""
    kind = type(sample)
    if (
        portable
        or sample is None
        or sample._trace
        or kind.__module__ in TRUSTED_MODULES
        or kind.__module__ in CAPTURE_MODULES
    ):
        kind = getattr(sample, "_result_class", Tensor)
    made: Tensor = object.__new__(kind)
    for name in set(Tensor.__slots__) - {"__weakref__"}:
        object.__setattr__(made, name, getattr(cell, name))
    return made


class Viewing(NamedTuple):
    """What a write to a tensor meets with, because that was sliced or detached from another."""

    refuses_items: bool
    warns_of: sharing.How | None


NO_VIEW = Viewing(False, None)


def viewing_of(given: object) -> Viewing:
    if not isinstance(given, Tensor) or not (given._is_view or given._steps):
        return NO_VIEW
    warns_of = sharing._reach(given).in_use
    if warns_of not in (None, sharing.How.DETACHED):
        warns_of = sharing.How.RESHAPED  # they all have one warning
    try:
        sharing.refuse_view(given)
    except ArgumentError:
        return Viewing(True, warns_of)
    return Viewing(False, warns_of)


def make_view_like(stand_in: Tensor, given: Held) -> None:
    refuses_items, warns_of = viewing_of(given)
    stand_in._is_view = refuses_items
    if warns_of is not None:
        # The argument outlives the capture, so it can serve as the base that is still in use.
        stand_in._steps = ((weakref.ref(given), stand_in.type.shape, warns_of, None),)
