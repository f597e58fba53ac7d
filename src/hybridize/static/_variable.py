"""`Variable`: a tensor of a program."""

from __future__ import annotations

import inspect
from typing import Any

from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor
from hybridize._ops.variables import building

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
_BITWISE = ("and", "or", "xor", "lshift", "rshift")
_OTHERS = ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert", "getitem", "setitem")
OPERATORS = {
    *(f"__{form}{name}__" for name in _ARITHMETIC + _BITWISE for form in ("", "r", "i")),
    *(f"__{name}__" for name in _OTHERS),
}


class Variable(Tensor):
    """A value that a program computes on each run. Feed or fetch it by object or by `name`."""

    __slots__ = ()
    __hash__ = Tensor.__hash__

    @property
    def name(self) -> str:
        trace: Any = self._trace
        return str(trace.name_of(self))

    @name.setter
    def name(self, name: str) -> None:
        trace: Any = self._trace
        trace.set_name(self, name)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(as_number, super().shape))

    @property
    def size(self) -> Any:
        return as_number(super().size)

    @property
    def grad(self) -> Tensor | None:
        return building(Tensor.grad.fget)(self)  # type: ignore[attr-defined]

    @grad.setter
    def grad(self, grad: Any) -> None:
        building(Tensor.grad.fset)(self, grad)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"Variable({self.name!r}, {self.type})"


class Number(Scalar):
    """A Python number that a program computes on each run, such as a free size."""

    __slots__ = ()
    __hash__ = Scalar.__hash__


def as_number(value: Any) -> Any:
    if type(value) is Scalar:
        value.__class__ = Number
    return value


def _join_methods() -> None:
    """Outside `program_guard`, each method must first activate the variable's program."""
    for name, member in vars(Tensor).items():
        if inspect.isfunction(member) and (name in OPERATORS or not name.startswith("_")):
            setattr(Variable, name, building(member, name.strip("_")))
    for name in OPERATORS.intersection(vars(Scalar)):
        setattr(Number, name, building(vars(Scalar)[name], name.strip("_")))


_join_methods()
