"""`Scalar`: a Python number whose value is known only when the graph runs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hybridize._errors import CaptureError, DTypeError, NumberOverflowError
from hybridize._ir import Dim, Shape, Size, Symbol, TensorType, Value, dtypes, sizes
from hybridize._ops import checks, creation, dispatch, elementwise, movement
from hybridize._ops.mode import mode
from hybridize._ops.op import Array, Op
from hybridize._ops.tensor import Tensor, array_of, value_of

if TYPE_CHECKING:
    from hybridize._ops.trace import Trace

# Python's floats are doubles. Its integers are unbounded; ours raise where 64 bits would overflow.
STORAGE = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64}
_KINDS: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float}
_LEAST = -(1 << 63)
# Up to here, every integer is a float too.
_EXACT = 1 << 53
_OVERFLOW = "A Python integer inside a graph does not fit in 64 bits. Use floats."


@dataclass(frozen=True)
class AsSize(Op):
    """Returns its int64 scalar, and defines a symbol that stands for it in shapes."""

    name = "as_size"
    signed: bool = True

    def infer(self, x: TensorType) -> TensorType:
        if x != TensorType(dtypes.int64, ()):
            raise DTypeError(f"A size must be an int64 scalar, not {x}.")
        return x

    def evaluate(self, x: Array) -> Array:
        return x if self.signed else np.maximum(x, 0)


def as_size(x: Tensor, signed: bool = True) -> Dim:
    """An int64 scalar as a size. Unless `signed`, a negative value counts as zero."""
    trace = mode.trace or x._trace
    if trace is None:
        return int(AsSize(signed).evaluate(array_of(x)))
    producer = trace.read(x).producer
    if producer is not None and isinstance(producer.op, creation.Constant | creation.SizeValue):
        op = producer.op
        known = int(op.value) if isinstance(op, creation.Constant) else op.size
        return known if signed else sizes.larger(known, 0)
    value = value_of(dispatch.apply(AsSize(signed), x))
    if not value.defines:
        trace.define(Symbol(signed=signed), value, None)
    return next(iter(value.defines))


def to_dim(value: Any) -> Dim:
    """What a user may give as a size or an offset, as a `Dim`."""
    if isinstance(value, Size) or type(value) is int:
        return value
    if isinstance(value, Scalar) and value.kind is not float:
        return value.to_dim()
    if isinstance(value, Tensor) and value.dtype.kind in "iu" and value.type.size == 1:
        return as_size(movement.reshape_unchecked(elementwise.astype(value, dtypes.int64), ()))
    if isinstance(value, Scalar | Tensor) or not hasattr(value, "__index__"):
        raise DTypeError(f"A size or offset must be an integer, not {value!r}. Use // or int().")
    return int(operator.index(value))


def to_shape(shape: Any) -> Shape:
    several = isinstance(shape, tuple | list) or getattr(shape, "ndim", 0) > 0
    return tuple(map(to_dim, shape if several else (shape,)))


def from_dim(dim: Dim, trace: Trace | None = None) -> Any:
    """A size as users see it: an int or a `Scalar`."""
    if not isinstance(dim, Size):
        return dim
    trace = trace or mode.trace
    assert trace is not None
    return Scalar(int, trace, dim=dim)


def fixed(dim: Dim, reason: str) -> int:
    """The number that a size is. A free size is specialised under a guard, or refused."""
    if mode.trace is not None:
        dim = mode.trace.refine_dim(dim)
    if not isinstance(dim, Size):
        return dim
    if mode.trace is None:
        raise CaptureError(f"{reason} needs a fixed size, but {dim} is free.")
    return mode.trace.specialize(dim, reason)


def item(x: Tensor) -> Scalar:
    """The only element of a tensor in a graph, as a Python number."""
    message = "One element is needed, but the tensor has shape {}. Reduce it first."
    checks.require_equal(x.type.size, 1, message, x.type.shape)
    kind = _KINDS[x.dtype.kind]
    x = movement.reshape_unchecked(x, ()) if x.ndim else x._snapshot()
    if x.dtype == dtypes.uint64:
        checks.check(x < 2**63, NumberOverflowError, _OVERFLOW)
    x = elementwise.astype(x.detach() if kind is float else x, STORAGE[kind])
    assert x._trace is not None
    return Scalar(kind, x._trace, value=value_of(x))


def _dim_of(number: Any) -> Dim | None:
    if isinstance(number, Scalar):
        return number.dim
    return int(number) if isinstance(number, int) else None


def _require_no_overflow(function: Any, x: Tensor, y: Tensor) -> None:
    estimate = function(
        elementwise.astype(x, dtypes.float64), elementwise.astype(y, dtypes.float64)
    )
    checks.check(abs(estimate) < 2.0**63, NumberOverflowError, _OVERFLOW)


def _guard(function: Any, x: Tensor, y: Tensor, right: Any) -> None:
    """Raise at run time where Python would, or where it would leave our types."""
    is_known = not isinstance(right, Scalar)
    integers = x.dtype.kind == "i"
    if function in (operator.truediv, operator.floordiv, operator.mod):
        if not (is_known and right):
            checks.check(y != 0, ZeroDivisionError, "division by zero")
        if integers and function is operator.floordiv and not (is_known and right != -1):
            checks.check((x != _LEAST) | (y != -1), NumberOverflowError, _OVERFLOW)
    elif function is operator.pow:
        if integers and not (is_known and right >= 0):
            message = "An integer to a negative power would be a float. Make the base a float."
            checks.check(y >= 0, CaptureError, message)
        if integers:
            _require_no_overflow(function, x, y)
            return
        checks.check((x != 0) | ~(y < 0), ZeroDivisionError, "zero to a negative power")
        is_complex = (x < 0) & (x > -math.inf) & (y % 1 > 0)
        checks.check(~is_complex, CaptureError, "This power of a negative number is complex.")
        if is_known and -0.5 <= right <= 1:
            return
        overflows = (abs(x**y) == math.inf) & (abs(x) < math.inf) & (abs(y) < math.inf)
        checks.check(~overflows, OverflowError, "Numerical result out of range")
    elif function in (operator.lshift, operator.rshift):
        checks.check(y >= 0, ValueError, "negative shift count")
        if function is operator.lshift:
            _require_no_overflow(lambda a, b: a * 2.0 ** elementwise.minimum(b, 64), x, y)
    elif integers and function in (operator.add, operator.sub, operator.mul):
        # A counter that moves by a small step cannot reach the limit in any real run.
        is_small_step = function is not operator.mul and is_known and abs(right) < 1 << 16
        if not is_small_step:
            _require_no_overflow(function, x, y)


_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_BITWISE = (operator.and_, operator.or_, operator.xor)


def _compare_sizes(function: Any, a: Dim, b: Dim) -> bool | None:
    if function in (operator.eq, operator.ne):
        known = sizes.known_equal(a, b)
    elif function in (operator.ge, operator.lt):
        known = sizes.known_at_least(a, b)
    else:
        known = sizes.known_at_least(b, a)
    return None if known is None else known == (function in (operator.eq, operator.ge, operator.le))


def _on_sizes(function: Any, a: Dim, b: Dim) -> Dim | None:
    """Integer arithmetic that stays symbolic, so that shapes built from it can be compared."""
    if function in (operator.floordiv, operator.mod):
        checks.require_at_least(sizes.larger(b, -b), 1, "division by zero", error=ZeroDivisionError)
    elif function not in (operator.add, operator.sub, operator.mul):
        return None
    result: Dim = function(a, b)
    terms = sizes.terms(result).items()
    small = len(terms) <= 16 and all(len(f) <= 4 and abs(c) < 1 << 24 for f, c in terms)
    return result if small else None


def _may_round(number: Any) -> bool:
    """Whether a number may be too large for a float to tell it from the next integer."""
    if isinstance(number, Scalar):
        return number.kind is not bool
    return not abs(number) < _EXACT


def _compare_exactly(function: Any, left: Any, right: Any) -> Tensor:
    """Compare an integer with a float, which Python does without rounding the integer."""
    sides = (left, right)
    x, y = (creation.number(side, dtypes.float64) for side in sides)
    is_first = elementwise.number_kind(left) is int
    whole = left if is_first else right
    if not isinstance(whole, Scalar):
        excess: Any = (whole > float(whole)) - (whole < float(whole))
        excess = creation.number(excess, dtypes.int64)
    else:
        rounded = x if is_first else y
        fits = rounded < 2.0**63
        back = elementwise.astype(elementwise.where(fits, rounded, 0), dtypes.int64)
        excess = elementwise.where(fits, whole.tensor() - back, -1)
    tie = function(excess, 0) if is_first else function(0, excess)
    return elementwise.where(x == y, tie, function(x, y))


def _arithmetic(function: Any, left: Any, right: Any, trace: Trace) -> Any:
    a, b = _dim_of(left), _dim_of(right)
    if a is not None and b is not None:
        if function in _COMPARISONS and (known := _compare_sizes(function, a, b)) is not None:
            return known
        if (dim := _on_sizes(function, a, b)) is not None:
            return from_dim(dim, trace)
    kinds = {elementwise.number_kind(left), elementwise.number_kind(right)}
    if function in _COMPARISONS and kinds == {int, float} and all(map(_may_round, (left, right))):
        return item(_compare_exactly(function, left, right))
    kind: type = float if float in kinds or function is operator.truediv else int
    if function is operator.pow and isinstance(right, int) and right < 0:
        kind = float
    if kinds == {bool} and function in _BITWISE:
        kind = bool
    x, y = (creation.number(side, STORAGE[kind]) for side in (left, right))
    _guard(function, x, y, right)
    result = item(function(x, y))
    if function in _COMPARISONS and a is not None and b is not None:
        result.comparison = (function, a, b)
    return result


def _operators(function: Any) -> tuple[Callable[[Any, Any], Any], Callable[[Any, Any], Any]]:
    def apply(self: Scalar, left: Any, right: Any) -> Any:
        other = right if left is self else left
        if isinstance(other, np.ndarray | np.generic) and not isinstance(other, float):
            sides = (side if side is self else creation.as_tensor(side) for side in (left, right))
            return function(*sides)
        if not isinstance(other, int | float | Scalar):
            return NotImplemented
        return _arithmetic(function, left, right, self.trace)

    return (
        lambda self, other: apply(self, self, other),
        lambda self, other: apply(self, other, self),
    )


class Scalar:
    """Acts as a Python `bool`, `int` or `float` (its `kind`) while a graph is being built.

    It holds a symbolic size or a 0-d graph value, and like a Python number it is immutable.
    """

    __slots__ = ("_dim", "_sizes", "comparison", "is_negated", "kind", "trace", "value")
    __array_ufunc__ = None

    def __init__(
        self, kind: type, trace: Trace, *, dim: Size | None = None, value: Value | None = None
    ) -> None:
        self.kind = kind
        self.trace = trace
        self._dim = dim
        self.value = value
        # For the outcome of comparing two sizes: the operator and the sizes.
        self.comparison: tuple[Any, Dim, Dim] | None = None
        self.is_negated = False  # whether it is an integer that was written as `-n`
        self._sizes: list[Symbol] = []

    @property
    def dim(self) -> Dim | None:
        return None if self._dim is None else self.trace.refine_dim(self._dim)

    def tensor(self) -> Tensor:
        """The number as a 0-d tensor of bool, int64 or float64."""
        if self.value is not None:
            return self.trace.wrap(self.value)
        assert self._dim is not None
        return creation.size_value(self.trace.refine_dim(self._dim))

    def to_dim(self) -> Dim:
        """The number as a size. Asking twice gives the same symbol, while that is in scope."""
        if self._dim is not None:
            return self.trace.refine_dim(self._dim)
        for symbol in self._sizes:
            if self.trace.is_visible(self.trace.definitions[symbol]):
                return self.trace.refine_dim(symbol)
        dim = as_size(elementwise.astype(self.tensor(), dtypes.int64))
        self._sizes += [dim] if isinstance(dim, Symbol) else []
        return dim

    def __index__(self) -> int:
        return operator.index(self.trace.require_number(self, "Python code"))

    def __int__(self) -> int:
        return int(self.trace.require_number(self, "Python code"))

    def __float__(self) -> float:
        return float(self.trace.require_number(self, "Python code"))

    def __bool__(self) -> bool:
        return bool(self.trace.require_number(self, "A truth test"))

    def __hash__(self) -> int:
        return hash(self.trace.require_number(self, "A key"))

    def __repr__(self) -> str:
        return f"<{self.kind.__name__}>" if self.dim is None else str(self.dim)

    def __neg__(self) -> Any:
        if self.kind is float:
            return item(-self.tensor())
        negated = 0 - self
        if isinstance(negated, Scalar):
            negated.is_negated = True
        return negated

    def __pos__(self) -> Any:
        return self + 0 if self.kind is bool else self

    def __abs__(self) -> Any:
        if self.dim is not None:
            return from_dim(sizes.larger(self.dim, -self.dim), self.trace)
        if self.kind is int:
            checks.check(self.tensor() != _LEAST, NumberOverflowError, _OVERFLOW)
        return +self if self.kind is bool else item(abs(self.tensor()))

    def __invert__(self) -> Any:
        return -1 - self

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __and__, __rand__ = _operators(operator.and_)
    __or__, __ror__ = _operators(operator.or_)
    __xor__, __rxor__ = _operators(operator.xor)
    __lshift__, __rlshift__ = _operators(operator.lshift)
    __rshift__, __rrshift__ = _operators(operator.rshift)
    __lt__, __gt__ = _operators(operator.lt)[0], _operators(operator.gt)[0]
    __le__, __ge__ = _operators(operator.le)[0], _operators(operator.ge)[0]
    __eq__, __ne__ = _operators(operator.eq)[0], _operators(operator.ne)[0]
