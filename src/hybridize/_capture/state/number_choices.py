"""Numbers that branches choose from a few constants, such as `axis = 0 if tall else 1`."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._capture.state.stand_ins import Choice
from hybridize._ir import Value
from hybridize._ops import control, scalar
from hybridize._ops.scalar import Scalar

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine

_MOST_VALUES = 8
_DEEPEST = 8


def _possible_values(value: Value, depth: int = 0) -> set[Any] | None:
    """All that a 0-d value may be, and perhaps more. None if that is not known, or is a lot."""
    node = value.producer
    if node is None or value.shape or depth > _DEEPEST:
        return None
    if value.dtype.kind == "b":
        return {False, True}
    is_branch = isinstance(node.op, control.If)
    if not is_branch and (node.regions or node.op.has_effect or node.op.sizes()):
        return None
    position = node.results.index(value)
    sources = [arm.results[position] for arm in node.regions] if is_branch else node.operands
    pools: list[Any] = [_possible_values(source, depth + 1) for source in sources]
    if None in pools or (not is_branch and len(node.results) > 1):
        return None
    if is_branch:
        found = set().union(*pools)
    else:
        arrays = [[np.array(x, s.dtype) for x in p] for s, p in zip(sources, pools, strict=True)]
        with np.errstate(all="ignore"):
            found = {node.op.evaluate(*given).item() for given in itertools.product(*arrays)}
    return found if len(found) <= _MOST_VALUES else None


def as_choice(m: Machine, number: Scalar) -> Choice | None:
    """The number as a choice between the few values that it can have, if those are known."""
    if number.value is None or number.kind is float:
        return None
    values = _possible_values(number.value)
    if values is None:
        return None
    for known in m.state.known:
        if type(known) is Choice and known.number is number.value:
            return known
    x = number.tensor()
    options = tuple(sorted(values))
    selector = sum((x == value) * index for index, value in enumerate(options))
    return Choice(scalar.item(selector), options, number=number.value)  # type: ignore[arg-type]
