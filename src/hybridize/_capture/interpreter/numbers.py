"""`int`, `float`, `round`, `math` and the like, on numbers that only the run knows."""

from __future__ import annotations

import functools
import inspect
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held, Keywords, Positional, is_atom
from hybridize._capture.interpreter import attributes, calls, native_calls, operators, raising
from hybridize._capture.merging.paths import distributes
from hybridize._capture.prelude import py_builtins, py_numbers, py_numpy
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import CONTENT
from hybridize._capture.state.stand_ins import number_kind
from hybridize._errors import CaptureError, NumberOverflowError
from hybridize._ir import dtypes, sizes
from hybridize._ops import checks, creation, elementwise, scalar
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor

_ROUNDINGS = ("floor", "ceil", "trunc")
_TESTS = {
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}
_SMOOTH = (
    "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "asin", "acos",
    "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "erf", "atan2", "copysign", "pow",
)  # fmt: skip
_FORMULAS = {
    "fabs": abs,
    "fmod": lambda x, y: elementwise.copysign(abs(x) % abs(y), x),
    "hypot": lambda x, *others: functools.reduce(elementwise.hypot, others, abs(x)),
    "degrees": lambda x: x * (180 / math.pi),
    "radians": lambda x: x * (math.pi / 180),
}
_MAY_OVERFLOW = ("exp", "expm1", "sinh", "cosh", "pow", "hypot")
_ALWAYS_DEFINED = (
    "atan", "atan2", "tanh", "asinh", "erf", "copysign", "fabs", "degrees", "radians",
)  # fmt: skip
# Higher powers of ten are not exact as floats.
_MOST_DIGITS = 22
MATH_FUNCTIONS = (*_ROUNDINGS, *_TESTS, *_SMOOTH, *_FORMULAS)
_NUMPY_FUNCTIONS: dict[object, Held] = {
    np.prod: py_numpy.prod, np.sum: py_numpy.sum_, np.mean: py_numpy.mean, np.max: py_numpy.max_,
    np.amax: py_numpy.max_, np.min: py_numpy.min_, np.amin: py_numpy.min_, np.clip: py_numpy.clip,
    np.round: py_numpy.round_, np.around: py_numpy.round_, np.float64: py_numpy.float64,
    np.int64: py_numpy.int64, np.gcd: py_numpy.gcd, np.lcm: py_numpy.lcm, np.rint: py_numpy.rint,
    np.exp2: py_numpy.exp2,
}  # fmt: skip


def keep_steady(m: Machine, function: Held, operands: Sequence[Any], result: Scalar) -> None:
    """Remember the present value of a number that is made from steady floats alone."""
    steady = m.outside.steady
    symbolic: list[Any] = [x.value for x in operands if type(x) is Scalar]
    if result.value is not None and all(value in steady for value in symbolic):
        try:
            value = function(*(steady[x.value][0] if type(x) is Scalar else x for x in operands))  # type: ignore[index]
        except ArithmeticError:
            return  # the graph raises it too
        steady[result.value] = (value, tuple(i for v in symbolic for i in steady[v][1]))


def binary(m: Machine, function: Held, left: object, right: object) -> Held:
    """`operators.binary`, with a branch for `10 ** -n`, whose type depends on `n`.

    Any other power of integers stays one integer, which lists and loops can hold.
    """
    is_negated = type(right) is Scalar and right.is_negated
    if function is operator.pow and is_negated and number_kind(left) in (int, bool):
        return calls.interpret(m, py_numbers.signed_power, [left, right], {})
    return operators.binary(m, function, left, right)


def _plain(m: Machine, value: object) -> Held:
    """A tensor's only element, or the value itself."""
    value = m.outside.settled(m.decided(value))
    return raising.native(m, scalar.item, value) if isinstance(value, Tensor) else value


def _cast(number: Scalar, kind: type) -> Scalar:
    if number.kind is kind:
        return number
    return scalar.item(elementwise.astype(number.tensor(), scalar.STORAGE[kind]))


def _whole(x: Tensor) -> Scalar:
    checks.check(x == x, ValueError, "cannot convert float NaN to integer")
    message = "A float is infinite, or too large for the 64-bit integers of a graph."
    checks.check(abs(x) < 2.0**63, NumberOverflowError, message)
    return scalar.item(elementwise.astype(x, dtypes.int64))


def _by_method(m: Machine, function: object, name: str, value: object, *more: object) -> Held:
    method = UNSET if is_atom(value) else attributes.find_in_class(m, type(value), name)
    if hasattr(method, "__code__"):
        return calls.call(m, method, [value, *more], {})
    return native_calls.call_pure(m, function, [value, *more], {})


@distributes
def index(m: Machine, value: object) -> Held:
    """`operator.index`: an int or a `Scalar` of that kind."""
    value = m.decided(value)
    if type(value) is int:
        return value
    if isinstance(value, Tensor) and not value._is_index:
        raising.native(m, operator.index, value)
    value = _plain(m, value)
    if type(value) is not Scalar:
        return _by_method(m, operator.index, "__index__", value)
    if value.kind is float:
        raising.throw_new(m, TypeError, "'float' object cannot be interpreted as an integer")
    return value.dim if isinstance(value.dim, int) else _cast(value, int)


@distributes
def to_int(m: Machine, value: object = 0, *base: object) -> Held:
    value = _plain(m, value)
    if type(value) is not Scalar:
        return _by_method(m, int, "__int__", value, *base)
    return _whole(value.tensor()) if value.kind is float else _cast(value, int)


@distributes
def to_float(m: Machine, value: object = 0.0) -> Held:
    value = _plain(m, value)
    return (
        _cast(value, float) if type(value) is Scalar else _by_method(m, float, "__float__", value)
    )


@distributes
def rounded(m: Machine, number: object, ndigits: object = None) -> Held:
    number, digits = m.outside.settled(m.decided(number)), m.decided(ndigits)
    if type(number) is not Scalar:
        return _by_method(m, round, "__round__", number, *([] if digits is None else [digits]))
    if digits is None:
        is_float = number.kind is float
        return _whole(elementwise.round(number.tensor())) if is_float else _cast(number, int)
    digits = native_calls.Exporter(m, False, "round()").value(index(m, digits))
    if abs(digits) > _MOST_DIGITS:
        raise CaptureError(f"round() to more than {_MOST_DIGITS} digits cannot be captured.")
    written = py_numbers.round_float if number.kind is float else py_numbers.round_int
    return calls.interpret(m, written, [number, digits], {})


@distributes
def math_function(m: Machine, name: str, *args: object) -> Held:
    given = [m.decided(value) for value in args]
    given = [_plain(m, value) for value in given]
    if not any(type(value) is Scalar for value in given):
        return native_calls.call_pure(m, getattr(math, name), given, {})
    if name == "log" and len(given) == 2:
        top, bottom = (math_function(m, name, value) for value in given)
        return operators.binary(m, operator.truediv, top, bottom)
    if name in _ROUNDINGS and given[0].kind is not float:
        return _cast(given[0], int)
    with m.trace.operation(name):
        operands = [creation.number(value, dtypes.float64) for value in given]
        if name in _TESTS:
            return scalar.item(_TESTS[name](*operands))
        function: Any = _FORMULAS.get(name) or getattr(elementwise, name)
        result = function(*operands)
        if name in _ROUNDINGS:
            return _whole(result)
        if name not in _ALWAYS_DEFINED:
            _require_in_domain(name, operands, result, _domain_message(name, given))
        return scalar.item(result)


def _domain_message(name: str, args: Positional) -> str:
    """This Python's words for an argument out of range, as a template. From 3.14 they show it."""
    sample = -math.inf if number_kind(args[0]) is float else -2
    try:
        getattr(math, name)(*(sample for _ in args))
    except ValueError as error:
        return str(error).replace(repr(float(sample)), "{}")
    return "math domain error"


def _require_in_domain(name: str, operands: list[Tensor], result: Tensor, message: str) -> None:
    """As in `math`: a NaN from no NaN, or an infinity from finite numbers, is an error."""
    had_nan, had_infinity = (
        functools.reduce(operator.or_, map(test, operands))
        for test in (_TESTS["isnan"], _TESTS["isinf"])
    )
    shown = operands[: message.count("{}")]
    checks.check(had_nan | (result == result), ValueError, message, *shown)
    if name == "pow":
        is_pole = (operands[0] == 0) & (operands[1] < 0)
        checks.check(had_infinity | ~is_pole, ValueError, "math domain error")
    is_bounded = had_infinity | ~_TESTS["isinf"](result)
    if name in _MAY_OVERFLOW:
        checks.check(is_bounded, OverflowError, "math range error")
    else:
        checks.check(is_bounded, ValueError, message, *shown)


def ufunc_on_numbers(m: Machine, function: np.ufunc, args: Positional) -> Held:
    """`np.sqrt(n)` and the like, for a size or another Python number."""
    kinds = [x.kind if type(x) is Scalar else type(x) for x in args]
    dtype = function(*(kind(1) for kind in kinds)).dtype
    storage = dtypes.float64 if dtype.kind == "f" or float in kinds else dtypes.int64
    operands = [creation.number(x, storage) for x in args]
    try:
        return scalar.item(native_calls.call_trusted(m, function, operands, {}))
    except CaptureError:  # tensors have no such function, so NumPy needs the numbers themselves
        return native_calls.call_pure(m, function, args, {})


def _numbers_in(m: Machine, value: object) -> list[Held] | None:
    """The items of a flat list or tuple of Python numbers, or such a number by itself."""
    value = m.narrowed(value)
    if type(value) is list and not m.memory.is_outside(value):
        value = getattr(m.memory.load(value, CONTENT), "data", None)
    items = list(value) if isinstance(value, tuple | list) else [value]
    return items if all(map(number_kind, items)) else None


def written_version(m: Machine, function: Held, args: Positional, kwargs: Keywords) -> Held:
    """The prelude's version of a NumPy function for these arguments, or None.

    NumPy's own would need the value of each size, and so a graph for each.
    """
    if function is getattr and type(args[0]) is Scalar and args[1] == "astype":
        return py_numpy.astype_method
    written = next((new for old, new in _NUMPY_FUNCTIONS.items() if old is function), None)
    items = _numbers_in(m, args[0]) if written and args else None
    if written is None or not items or not any(type(item) is Scalar for item in (*items, *args)):
        return None
    try:
        given = inspect.signature(written).bind(*args, **kwargs).arguments
    except TypeError:
        return None
    is_sequence = isinstance(m.narrowed(args[0]), tuple | list)
    fits = is_sequence == ("items" in given) and given.pop("dtype", None) in py_numpy.DTYPES
    others = list(given.values())[1:]
    return written if fits and all(x is None or number_kind(x) for x in others) else None


def extreme(m: Machine, function: object, items: Sequence[Any]) -> Held:
    """`min` or `max`. Of sizes it is a size, so that shapes built from it can be compared."""
    items = [m.narrowed(item) for item in items]
    dims: list[Any] = [x.dim if type(x) is Scalar else x if type(x) is int else None for x in items]
    if items and None not in dims:
        return scalar.from_dim(
            functools.reduce(sizes.smaller if function is min else sizes.larger, dims)
        )
    return search_extreme(m, function, tuple(items), {})


def search_extreme(m: Machine, function: Held, iterable: Held, options: dict[str, Any]) -> Held:
    beats = operator.lt if function is min else operator.gt
    return calls.call(m, py_builtins.extreme, [function.__name__, beats, iterable], options)


def as_tensor(number: object) -> Tensor:
    """A Python number as the 0-d tensor that holds it exactly."""
    return creation.number(number, scalar.STORAGE[elementwise.number_kind(number) or float])
