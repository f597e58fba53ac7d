"""Calls that are valid here and mean something else in PyTorch or NumPy.

Each rule sees a call's arguments as they were spelt, and gives the text of a `HabitWarning` or None.
A keyword that only one of the libraries uses, such as `dim=` or `axis=`, says which is meant.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize._ir import dtypes, sizes
from hybridize._ops import scalar
from hybridize._ops.tensor import Tensor

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Habit = Callable[[str, Arguments, Keywords], str | None]


def _is_numpys(keywords: Keywords) -> bool:
    return ("axis" in keywords or "keepdims" in keywords) and "keepdim" not in keywords


def _is_chosen(keywords: Keywords) -> bool:
    return keywords.get("dim") is not None or _is_numpys(keywords)


def extreme(name: str, args: Arguments, keywords: Keywords) -> str | None:
    axis = args[1] if len(args) > 1 else keywords.get("axis")
    if axis is None or isinstance(axis, Tensor | tuple | list) or _is_chosen(keywords):
        return None
    return (
        f"{name} along an axis gives the values alone here, and (values, indices) in PyTorch. "
        f"Write a{name}({axis}) for the values, or {name}(dim={axis}) for both."
    )


def spread(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if _is_chosen(keywords) or not keywords.keys().isdisjoint(("correction", "unbiased", "ddof")):
        return None
    return (
        f"{name} divides by n here, and by n - 1 in PyTorch. "
        "Give correction=0 for the first, or correction=1 for the second."
    )


def sort(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if _is_chosen(keywords):
        return None
    return (
        "sort gives the values alone here, and (values, indices) in PyTorch. Write sort(dim=-1) "
        "for both, and sort(dim=-1).values or sort(axis=-1) for the values."
    )


def median(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if keywords.get("axis") is None:
        return None
    return (
        "median along an axis gives the lower middle values and their indices here, as in PyTorch. "
        "Write median(dim=...) for that, or quantile(0.5, axis=...) for NumPy's median."
    )


def split(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if _is_chosen(keywords) or len(args) < 2:
        return None
    x, sections = args[:2]
    axis = args[2] if len(args) > 2 else 0
    if type(axis) is not int or not -x.ndim <= axis < x.ndim:
        return None  # the function says what is wrong
    size = x.type.shape[axis]
    if isinstance(sections, tuple | list):
        if sizes.known_equal(size, sum(scalar.to_shape(sections))) is False:
            return None  # these cannot be lengths
    elif type(sections) is int and size == sections * sections:
        return None
    return (
        "split takes a number of pieces, or the places to cut, here, and their lengths in PyTorch. "
        f"Write dim={axis} for lengths, or axis={axis} for NumPy's meaning."
    )


def meshgrid(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if len(args) < 2 or "indexing" in keywords:
        return None
    return (
        "meshgrid swaps the first two axes here, as NumPy does, and not in PyTorch. "
        "Give indexing='xy' for NumPy's grids, or indexing='ij' for PyTorch's."
    )


def nonzero(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if "as_tuple" in keywords:
        return None
    return (
        "nonzero gives a vector for each axis here, and a row for each element in PyTorch. "
        "Write where(x) or give as_tuple=True for the first, and argwhere(x) for the second."
    )


def total(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if args[0].dtype != dtypes.uint8 or keywords.get("dtype") is not None or _is_numpys(keywords):
        return None
    return (
        f"{name} of uint8 is uint64 here, which wraps below zero, and int64 in PyTorch. "
        "Give dtype=hz.int64 or dtype=hz.uint64."
    )


def diagonal(name: str, args: Arguments, keywords: Keywords) -> str | None:
    if args[0].ndim <= 2:
        return None
    return (
        f"{name} works on the last two axes here, and NumPy's and PyTorch's do not. "
        f"Write hz.linalg.{name}, after moving the two axes last if need be."
    )


REPEAT = (
    "repeat with one number repeats each element here, and the whole vector in PyTorch. "
    "Write repeat_interleave(n) for the first, or tile(n) for the second."
)
EQUAL = (
    "equal compares each element here, and gives one bool in PyTorch. "
    "Write x == y for the first, or x.shape == y.shape and (x == y).all() for the second."
)
