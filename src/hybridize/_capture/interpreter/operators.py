"""Operators, truth, identity and subscripts."""

from __future__ import annotations

import ast
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._capture.atoms import UNSET, Held, is_atom, is_constant
from hybridize._capture.interpreter import (
    attributes,
    call_rules,
    calls,
    identity,
    iteration,
    native_calls,
    numbers,
    raising,
    text,
)
from hybridize._capture.merging import paths
from hybridize._capture.merging.paths import Flag, distributes
from hybridize._capture.prelude import py_builtins
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.memory import STALE
from hybridize._capture.state.signals import Restart
from hybridize._capture.state.stand_ins import Choice, Conflict, Text, number_kind, type_of
from hybridize._errors import CaptureError
from hybridize._ir import dtypes
from hybridize._marks import OUR_MODULES
from hybridize._ops import elementwise, scalar
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import Tensor

BINARY: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: operator.pow, ast.MatMult: operator.matmul, ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_, ast.BitXor: operator.xor, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
}  # fmt: skip
UNARY: dict[type, Any] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
COMPARISONS: dict[type, Any] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip
_MIRRORS = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
# The names under which reports list operators.
_OPERATIONS = {
    "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide",
    "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift", "rshift": "bitwise_right_shift", "eq": "equal",
    "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal",
    "neg": "negative", "pos": "positive", "invert": "bitwise_invert",
}  # fmt: skip
_NUMERIC = (Tensor, Scalar, np.ndarray)


def _name(function: Held) -> str:
    return str(function.__name__.rstrip("_"))


def augmented(function: object) -> Held:
    """`operator.iadd` for `operator.add`, and so on."""
    return getattr(operator, f"i{_name(function)}")


def _is_numeric(operands: tuple[Any, ...]) -> bool:
    if any(isinstance(x, Tensor | np.ndarray) for x in operands):
        return all(
            isinstance(x, (*_NUMERIC, list, tuple, int, float)) or is_atom(x) for x in operands
        )
    is_number = [isinstance(x, Scalar | int | float | np.generic) for x in operands]
    return any(type(x) is Scalar for x in operands) and all(is_number)


def _is_annotation(value: object) -> bool:
    kinds = type | types.UnionType | types.GenericAlias
    return isinstance(value, kinds) or type(value).__module__ == "typing"


def _on_tensors(m: Machine, function: object) -> Held:
    return dialect.operator(function) if (dialect := m.dialect) else function


def is_overridden(m: Machine, owner: object, name: str) -> bool:
    """Whether a tensor's special method is the user's, by a subclass or by a patch."""
    if not isinstance(owner, Tensor):
        return False
    method = attributes.find_in_class(m, type(owner), name)
    return method is not UNSET and call_rules.module_of(method) not in OUR_MODULES


def _numeric(m: Machine, function: Held, operands: tuple[Any, ...], name: str = "") -> Held:
    """An operator on tensors, arrays or numbers of which some are symbolic."""
    if not any(isinstance(x, Tensor | Scalar) for x in operands):
        return native_calls.call_pure(m, function, operands, {})
    name = name or _name(function)
    if name == "pow":  # a known exponent is far cheaper
        operands = (operands[0], m.outside.settled(operands[1]))
    given = [x if type(x) is Scalar else native_calls.Exporter(m, True).value(x) for x in operands]
    given = [
        x.item()
        if isinstance(x, np.integer) and not any(isinstance(o, Tensor) for o in given)
        else x
        for x in given
    ]
    meant = _on_tensors(m, function) if any(isinstance(x, Tensor) for x in given) else function
    with m.trace.operation(_OPERATIONS.get(name, name)):
        result = m.memory.adopt(raising.native(m, meant, *given))
    if type(result) is Scalar:
        numbers.keep_steady(m, function, given, result)
    elif isinstance(result, Tensor) and all(
        number_kind(x) or id(x) in m.memory.numberlike for x in operands
    ):
        m.memory.numberlike.add(id(result))
    return result


@distributes
def unary(m: Machine, function: Held, operand: Held) -> Held:
    operand = m.decided(operand)
    if is_atom(operand):
        return raising.native(m, function, operand)
    special = f"__{_name(function)}__"
    if isinstance(operand, _NUMERIC) and not is_overridden(m, operand, special):
        return _numeric(m, function, (operand,))
    return call_special(m, operand, special)


@distributes
def binary(m: Machine, function: Held, left: Held, right: Held) -> Held:
    left, right = m.decided(left), m.decided(right)
    is_union = function is operator.or_ and _is_annotation(left)
    if is_union or (is_constant(left) and is_constant(right)):
        return raising.native(m, function, left, right)
    name = _name(function)
    attempts = [
        (left, f"__{name}__", right),
        (right, f"__{_MIRRORS.get(name, 'r' + name)}__", left),
    ]
    if is_overridden(m, left, attempts[0][1]):
        return _first_answer(m, attempts[:1], lambda: call_special(m, *attempts[1]))
    goes_first = not isinstance(left, Tensor) or type(left) in type(right).__mro__[1:]
    if goes_first and _is_numeric((left, right)) and is_overridden(m, right, attempts[1][1]):
        return _first_answer(m, attempts[1:], lambda: call_special(m, *attempts[0]))
    is_format = function is operator.mod and type(left) is str
    if _is_numeric((left, right)) and not is_format:
        return _numeric(m, function, (left, right))
    if type(left) in (str, Text) or (type(right) is Text and is_atom(left)):
        result = text.operate(m, function, left, right)
        if result is not NotImplemented:
            return result
    if type(right) is not type(left) and isinstance(right, type(left)):
        mine, theirs = (attributes.find_in_class(m, type(x), attempts[1][1]) for x in (left, right))
        attempts = attempts[::-1] if name in _MIRRORS or mine is not theirs else attempts

    def unsupported() -> Held:
        if function in (operator.eq, operator.ne):
            same = is_same(m, left, right)
            return same if function is operator.eq else paths.negate(m, same)
        kinds = f"{type_of(left).__name__!r} and {type_of(right).__name__!r}"
        raising.throw_new(m, TypeError, f"unsupported operand type(s) for {name}: {kinds}")

    return _first_answer(m, attempts, unsupported)


def _first_answer(
    m: Machine, attempts: list[tuple[Any, str, Any]], otherwise: Callable[..., Held]
) -> Held:
    if not attempts:
        return otherwise()
    owner, name, other = attempts[0]
    # Numbers and strings have had their turn, with the operands that they know.
    is_asked = not (type(owner) in (Scalar, Text) or isinstance(owner, _NUMERIC) or is_atom(owner))
    is_asked = is_asked or is_overridden(m, owner, name)
    method = attributes.find_in_class(m, type_of(owner), name) if is_asked else UNSET
    result = (
        NotImplemented if method in (UNSET, None) else calls.call(m, method, [owner, other], {})
    )
    return paths.branch(
        m,
        is_same(m, result, NotImplemented),
        lambda: _first_answer(m, attempts[1:], otherwise),
        lambda: m.narrowed(result),
        lenient=True,
    )


@distributes
def in_place(m: Machine, function: object, left: object, right: object) -> Held:
    left = m.decided(left)
    right = m.decided(right)
    name = _name(function)
    if id(left) in m.memory.numberlike:
        # Where it is a number it is rebound, and where it is a tensor it changes.
        result = binary(m, function, left, right)
        m.memory.note_write(left)
        reason = f"is a number on some paths and a tensor that {m.location()} changed on others."
        m.state.heap[id(left), STALE] = Conflict(f"{reason} Write x = x + y for x += y.")
        return result
    if isinstance(left, np.ndarray):
        return native_calls.change_array(m, augmented(function), left, right)
    attempt = (left, f"__i{name}__", right)
    is_native = isinstance(left, Tensor) and not is_overridden(m, left, attempt[1])
    if is_native and _is_numeric((left, right)):
        return _numeric(m, augmented(function), (left, right), name)
    return _first_answer(m, [attempt], lambda: binary(m, function, left, right))


def compare(m: Machine, kind: type, left: object, right: object) -> Held:
    if kind in COMPARISONS:
        return binary(m, COMPARISONS[kind], left, right)
    flag = is_same(m, left, right) if kind in (ast.Is, ast.IsNot) else contains(m, right, left)
    return flag if kind in (ast.Is, ast.In) else paths.negate(m, flag)


@distributes
def is_same(m: Machine, left: object, right: object) -> Flag:
    left, right = m.narrowed(left), m.narrowed(right)
    if left is right:
        return True
    for one, other in ((left, right), (right, left)):
        is_marker = other is None or other is NotImplemented or type(other) is object
        if type(one) is Choice and is_marker and Choice not in map(type, one.options):
            return paths.is_among(m, one, [i for i, o in enumerate(one.options) if o is other])
    left, right = m.decided(left), m.decided(right)
    if Scalar in (type(left), type(right)):
        if type_of(left) is not type_of(right):
            return False
        return truth(m, binary(m, operator.eq, left, right))
    if id(right) in m.memory.aliases.get(id(left), ()):
        raise CaptureError(
            "Whether these are the same object depends on the data, and a graph does not keep "
            "track of that. Keep a flag instead."
        )
    return left is right or (not is_atom(left) and identity.are_one(m, left, right))


@distributes
def truth(m: Machine, value: Held) -> Flag:
    value = m.outside.settled(m.decided(value))
    if is_atom(value):
        return raising.native(m, bool, value)
    if isinstance(value, Tensor) and not is_overridden(m, value, "__bool__"):
        with m.trace.operation("bool"):
            is_plain = value._is_true_if_negative or value.dtype.kind == "b"
            flag = (
                elementwise.astype(value, dtypes.bool_)
                if is_plain
                else elementwise.greater(value, 0)
            )
            value = raising.native(m, scalar.item, flag)
    if type(value) is Scalar:
        return value if value.kind is bool else binary(m, operator.ne, value, 0)
    if type(value) is Text or isinstance(value, np.ndarray):
        return native_calls.call_pure(m, bool, [value], {})
    for name in ("__bool__", "__len__"):
        if (method := attributes.find_in_class(m, type_of(value), name)) is not UNSET:
            return truth(m, calls.call(m, method, [value], {}))
    return True


@distributes
def contains(m: Machine, container: object, item: object) -> Flag:
    container = m.decided(container)
    if is_constant(container) and is_constant(m.narrowed(item)):
        return raising.native(m, operator.contains, container, m.narrowed(item))
    if isinstance(container, Tensor):
        return truth(m, calls.call_method(m, binary(m, operator.eq, container, item), "any"))
    if type(container) is range:
        container = iteration.new_range(m, container.start, container.stop, container.step, True)
    if type(container) in (str, Text) or isinstance(container, np.ndarray):
        return native_calls.call_pure(m, operator.contains, [container, item], {})
    method = attributes.find_in_class(m, type_of(container), "__contains__")
    return truth(
        m, calls.call(m, py_builtins.search if method is UNSET else method, [container, item], {})
    )


@distributes
def call_special(m: Machine, owner: object, name: str, *args: object) -> Held:
    """Call a method that Python looks up on the class."""
    owner = identity.behind_proxy(m.decided(owner))
    method = attributes.find_in_class(m, type_of(owner), name)
    if method is UNSET or method is None:
        raising.throw_new(m, TypeError, f"{type_of(owner).__name__!r} object has no {name}")
    return calls.call(m, attributes.bind(m, method, owner, type(owner)), args, {})


@distributes
def get_item(m: Machine, owner: object, key: object) -> Held:
    owner = m.decided(owner)
    if isinstance(owner, np.ndarray) and text.is_symbolic(m, key):
        owner = native_calls.as_tensor(m, owner)
    if isinstance(owner, Tensor) and not is_overridden(m, owner, "__getitem__"):
        key = native_calls.as_index(m, key)
        index = _on_tensors(m, operator.getitem)
        item = native_calls.call_trusted(m, index, [owner, key], {}, "index")
        return item if m.dialect else identity.note_view(m, owner, item)
    if type(owner) is range and text.is_symbolic(m, key):
        owner = iteration.new_range(m, owner.start, owner.stop, owner.step, True)
    if type(owner) is str and isinstance(m.decided(key), Scalar | Tensor):
        owner = tuple(owner)
    if isinstance(owner, type | types.GenericAlias):
        return native_calls.call_pure(m, operator.getitem, [owner, key], {})
    return call_special(m, owner, "__getitem__", key)


@distributes
def set_item(m: Machine, owner: object, key: object, value: object) -> None:
    owner = m.decided(owner)
    if isinstance(owner, Tensor) and not is_overridden(m, owner, "__setitem__"):
        key = native_calls.as_index(m, key)
        assign = _on_tensors(m, operator.setitem)
        native_calls.call_trusted(m, assign, [owner, key, value], {}, "assign")
        if isinstance(value, Tensor):
            m.outside.views.pop(value, None)  # `x[i] += v` has put it back
    elif isinstance(owner, np.ndarray):
        native_calls.change_array(m, operator.setitem, owner, key, value)
    else:
        call_special(m, owner, "__setitem__", key, value)


def require_identity(m: Machine, value: object) -> None:
    """Make sure that the very object that Python would have is at hand, to serve as a key."""
    fetched = m.outside.fetched.get(id(value))
    if fetched is not None and not m.policy.portable:
        m.policy.by_identity[id(fetched[1])] = fetched[1]
        raise Restart
    if any(
        m.memory.is_observable(m.memory.objects[o]) for o in m.memory.aliases.get(id(value), ())
    ):
        raise CaptureError(
            "Which object this is depends on the data, so it cannot be a key. Look it up in each "
            "branch."
        )
