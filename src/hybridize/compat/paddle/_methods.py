"""Gives `Tensor` Paddle's functions as methods."""

from __future__ import annotations

import inspect
from typing import Any

import hybridize as hz
from hybridize.compat.paddle import _math, _shaping
from hybridize.compat.paddle._tensor import Tensor, op
from hybridize.static._variable import OPERATORS

_NOT_METHODS = {"add_n", "assign", "concat", "einsum", "is_tensor", "shape", "stack"}
_IN_PLACE = """add subtract multiply divide scale clip exp sqrt rsqrt tanh floor ceil round
reciprocal masked_fill lerp"""
_READING = ("item", "tolist")


def _in_place(function: Any) -> Any:
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        x._assign(function(x, *args, **kwargs))
        return x

    return method


def install() -> None:
    for name, member in vars(hz.Tensor).items():
        is_public = not name.startswith("_") and name not in (*_READING, *vars(Tensor))
        if not inspect.isfunction(member) or not (is_public or name in OPERATORS):
            continue
        if name.startswith("__i") and name != "__invert__":
            member = getattr(hz.Tensor, f"__{name[3:]}")  # in Paddle, `x += y` makes a new tensor
        writes = name == "__setitem__" or (is_public and name.endswith("_"))
        setattr(Tensor, name, op(member, name.strip("_"), keeps=int(writes)))
    for module in (_math, _shaping):
        for name in set(module.__all__) - _NOT_METHODS:
            setattr(Tensor, name, getattr(module, name))
    for name in _IN_PLACE.split():
        setattr(Tensor, f"{name}_", op(_in_place(getattr(Tensor, name)), name, keeps=1))
    others = {
        "astype": _shaping.cast,
        "ndimension": vars(Tensor)["dim"],
        "uniform_": op(_uniform, "uniform", keeps=1),
        "__array_ufunc__": op(vars(hz.Tensor)["__array_ufunc__"], "ufunc"),
    }
    for name, method in others.items():
        setattr(Tensor, name, method)


def _uniform(x: Tensor, min: float = -1.0, max: float = 1.0) -> hz.Tensor:
    return hz.nn.init.uniform_(x, min, max)
