"""MXNet's own way to hybridize, for a block that calls native code which capture cannot read."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from hybridize._errors import ArgumentError, CaptureError
from hybridize._trees import leaves, replaced
from hybridize.compat.mxnet import symbol
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.name import NameManager
from hybridize.compat.mxnet.numpy._array import numpy_mode

# Capture knows these, so it has refused them for their effects.
_KNOWN = {"", "numpy", *sys.stdlib_module_names}


class _Slot(int):
    """The place of an array among the inputs or the outputs."""


def _numbered(tree: Any, kind: type) -> Any:
    places = iter(range(sys.maxsize))
    return replaced(tree, kind, lambda _: _Slot(next(places)))


def _arrays(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple)):
        return [item for part in value for item in _arrays(part)]
    return [value]


def _filled(layout: Any, arrays: list[Any]) -> Any:
    if isinstance(layout, (list, tuple)):
        return type(layout)([_filled(part, arrays) for part in layout])
    return None if layout is None else arrays[layout]


class Traced:
    """The symbol that one run of a block's Python gave."""

    def __init__(self, block: Any, args: Any) -> None:
        self.is_given = [isinstance(x, NDArray) for x in _arrays(args)]
        self.names = [f"data{place}" for place in range(sum(self.is_given))]
        variables = map(symbol.var, self.names)
        with NameManager():
            found = block._dispatch(replaced(args, NDArray, lambda _: next(variables)), {})
        found = replaced(found, symbol.Symbol, lambda x: x._parts() if len(x._heads) > 1 else x)
        self.layout = _numbered(found, symbol.Symbol)
        self.symbol = symbol.Group(list(leaves(found, symbol.Symbol)))
        own = block.collect_params()
        self.parameters = {k: own[k] for k in self.symbol.list_inputs() if k not in self.names}

    def __call__(self, *args: Any) -> Any:
        arrays = _arrays(args)
        if [isinstance(x, NDArray) for x in arrays] != self.is_given:
            raise ArgumentError("The block's first call had other arguments. Hybridize it again.")
        values = {name: parameter.data() for name, parameter in self.parameters.items()}
        values.update(zip(self.names, [x for x in arrays if x is not None], strict=True))
        return _filled(self.layout, self.symbol._call(values))


def trace(block: Any, args: Any, kwargs: Any, refusal: CaptureError) -> Traced:
    is_plain = all(x is None or isinstance(x, NDArray) for x in _arrays(args))
    if refusal._library in _KNOWN or kwargs or numpy_mode.is_on or not is_plain:
        raise refusal
    try:
        traced = Traced(block, args)
    except Exception as error:  # the user's code may stumble on a symbol in any way
        raise refusal from error
    warnings.warn(
        f"{type(block).__name__} calls native code at {refusal.location}. As in MXNet, "
        "its Python has run once, on symbols, and will not run again.",
        stacklevel=2,
    )
    return traced
