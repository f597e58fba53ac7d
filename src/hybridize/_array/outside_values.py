"""The plain values that a custom `backward` can read from outside itself."""

from __future__ import annotations

import inspect
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from hybridize._marks import OUR_MODULES, guarded


def _is_filled(cell: CellType) -> bool:
    try:
        return cell.cell_contents is not None
    except ValueError:
        return False


def _plain_values(item: Any, names: frozenset[str], seen: set[int], depth: int = 5) -> list[str]:
    """The numbers and strings that code which uses these names could reach from `item`."""
    if item is None or isinstance(item, int | float | str | np.generic):
        return [repr(item)]
    home = getattr(item, "__name__" if isinstance(item, ModuleType) else "__module__", None)
    is_library = home in OUR_MODULES or str(home).partition(".")[0] == "numpy"
    if not depth or id(item) in seen or is_library:
        return []
    seen.add(id(item))
    item = getattr(item, "__func__", item)
    if isinstance(item, FunctionType):
        names = frozenset(item.__code__.co_names)
        inner = [item.__globals__.get(name) for name in sorted(names)]
        inner += [cell.cell_contents for cell in item.__closure__ or () if _is_filled(cell)]
    elif isinstance(item, list | tuple | dict):
        inner = list(item.values() if isinstance(item, dict) else item)
    else:
        inner = [inspect.getattr_static(item, name, None) for name in sorted(names)]
    return [text for each in inner for text in _plain_values(each, names, seen, depth - 1)]


@guarded
def backward_settings(function: Any) -> str:
    """What `backward` may read from outside. A graph holds that fixed, so capture guards this."""
    return " ".join(_plain_values(function.backward, frozenset(), set()))
