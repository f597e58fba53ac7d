"""Built-in functions made at run time: generated code that calls the C APIs of Python and NumPy.

Only their stable parts are used: exported functions, and the leading fields of an array's struct.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._ops.op import Array

_HEAD = object.__basicsize__
# The words of an array's struct, after the head that every object has.
_DATA, _RANK, _EXTENTS, _BASE, _DTYPE, _FLAGS = 0, 1, 2, 4, 5, 6
_C_CONTIGUOUS = 1
_FAST_CALL = 0x80
# Places in NumPy's table of functions.
_NUMPY = {"ndarray": 2, "NewFromDescr": 94, "EquivTypes": 182, "SetBaseObject": 282}

_word_at = ctypes.c_int64.from_address


def _api(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((name, ctypes.pythonapi))


_new_function = _api(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def keep_forever(value: Any) -> None:
    """For what native code may still use while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def address_of(array: Array) -> int:
    """`array.ctypes.data`, which is several times slower."""
    return _word_at(id(array) + _HEAD).value


def extents_of(array: Array) -> int:
    """Where an array keeps its sizes."""
    return _word_at(id(array) + _HEAD + 8 * _EXTENTS).value


def words(items: Any) -> Array:
    return np.array(items, np.int64).reshape(-1)


def builtin(address: int, name: bytes) -> Callable[[Array], Any]:
    """What makes callables of a `PythonBuilder`'s code, each bound to an array of words."""
    definition = words(
        [ctypes.cast(ctypes.c_char_p(name), ctypes.c_void_p).value, address, _FAST_CALL, 0]
    )
    keep_forever((definition, name))
    return lambda state: _new_function(address_of(definition), state, None)


@functools.cache
def numpy_table() -> int:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    get = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return int(get(capsule, None))


class ObjectBuilder(Builder):
    """Builds a function that handles Python's objects."""

    @property
    def null(self) -> Val:
        return self.value(0, "ptr")

    def references(self, value: Val) -> Val:
        """The low half of an object's count, which is all of it in every version of Python."""
        return self.load(value, "i32").to("i64", "sext")

    def integer(self, number: Val) -> Val:
        return self.call("PyLong_AsLongLong", "i64", number)

    def drop(self, reference: Val) -> None:
        self.call("Py_DecRef", "void", reference)

    def type_of(self, value: Val) -> Val:
        return self.load(value.at(_HEAD - 8, "i8"), "ptr")

    def field(self, array: Val, word: int, element: str = "ptr") -> Val:
        return self.load(array.at(_HEAD + 8 * word, "i8"), element)

    def data(self, array: Val) -> Val:
        return self.field(array, _DATA)

    def extents(self, array: Val) -> Val:
        return self.field(array, _EXTENTS)

    def base(self, array: Val) -> Val:
        return self.field(array, _BASE)

    def is_contiguous(self, array: Val) -> Val:
        return (self.field(array, _FLAGS, "i32") & _C_CONTIGUOUS).ne(0)


class PythonBuilder(ObjectBuilder):
    """Builds a built-in function. `state` is its array of words, the first being `numpy_table()`."""

    def __init__(self) -> None:
        super().__init__(["ptr", "ptr", "i64"], "ptr")
        self.state = self.data(self.parameters[0])

    def argument(self, position: int) -> Val:
        return self.load(self.parameters[1].at(position), "ptr")

    def finish_with_integer(self, number: Val | int) -> None:
        self.finish(self.call("PyLong_FromLongLong", "ptr", number))

    def numpy(self, name: str) -> Val:
        return self.load(self.load(self.state, "ptr").at(_NUMPY[name]), "ptr")

    def require_array(self, value: Val, dtype: Val, rank: Val, otherwise: str) -> None:
        """Jump to a label unless the object is an array of this dtype and rank."""
        kind, wanted = self.type_of(value), self.numpy("ndarray")
        with self.when(kind.ne(wanted)):
            self.leave_if(self.call("PyType_IsSubtype", "i32", kind, wanted).eq(0), otherwise)
        self.leave_if(self.field(value, _RANK, "i32").to("i64", "sext").ne(rank), otherwise)
        own = self.field(value, _DTYPE)
        with self.when(own.ne(dtype)):
            self.leave_if(self.call(self.numpy("EquivTypes"), "i8", own, dtype).eq(0), otherwise)

    def new_array(self, dtype: Val, rank: Val, extents: Val, data: Val) -> Val:
        """A read-only array over `data` or, if that is null, one with memory of its own."""
        self.call("Py_IncRef", "void", dtype)  # which the array takes over
        head = (self.numpy("ndarray"), dtype, rank.to("i32", "trunc"), extents, self.null)
        return self.call(
            self.numpy("NewFromDescr"), "ptr", *head, data, self.value(0, "i32"), self.null
        )
