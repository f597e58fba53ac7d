"""`Executor`: checks the feeds, and runs the part of a program that the fetches need."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hybridize._array.generator import default_generator
from hybridize._compiler.options import Options
from hybridize._errors import ArgumentError, DTypeError, NumberOverflowError, ShapeError
from hybridize._host.turns import Turn
from hybridize._ir import Symbol, Value
from hybridize._ops import devices
from hybridize._ops.device_array import CPU, DeviceArray
from hybridize._ops.mode import eagerly
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of, set_array
from hybridize._runtime.runner import GraphRunner
from hybridize.static._building import default_main_program, describe
from hybridize.static._program import Program, listed
from hybridize.static._slicing import Slice
from hybridize.static._startup import Startup

_KIND_ORDER = {"b": 0, "u": 1, "i": 1, "f": 2}


class _Compiled:
    def __init__(self, part: Slice, options: Options) -> None:
        first, written = len(part.inputs) + len(part.numbers), set(part.writes)
        weights = [first + i for i, tensor in enumerate(part.state) if tensor not in written]
        self.part, self.runner = part, GraphRunner(part.graph, weights, options)
        self.written_ids = frozenset(map(id, written))

    def run(self, arrays: list[Array]) -> list[Array]:
        device, state = self.runner.options.device, self.part.state
        if DeviceArray.in_use:
            arrays = [devices.moved_array(a, device) if a.ndim else a for a in arrays]
            for tensor in state:
                if tensor.ndim and tensor is not default_generator._state:
                    set_array(tensor, devices.moved_array(array_of(tensor), device))
        return self.runner.executable(arrays + [array_of(tensor) for tensor in state])

    def step(self, turn: Turn, arrays: list[Array]) -> list[Array]:
        results = self.run(arrays)
        writes = []
        for tensor, array in zip(self.part.writes, results[-len(self.part.writes) :], strict=True):
            # It may be the very array that was fed, which its owner is free to change.
            is_fed = any(array is item for item in arrays) and array.flags.writeable
            writes.append(
                functools.partial(devices.put_array, tensor, array.copy() if is_fed else array)
            )
        turn.writes = writes
        return results


class Executor:
    """Runs programs on the device `place`, to which it moves their weights.

    `precision="bfloat16"` is the opt-in fast path.
    """

    def __init__(self, place: Any = None, *, precision: str = "float32") -> None:
        self._options = Options(precision, devices.available(CPU if place is None else place))

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[Any, Any] | None = None,
        fetch_list: Any = None,
    ) -> list[Array]:
        """Run a program, and return an array for each variable or name in `fetch_list`.

        The keys of `feed` are variables or names too. A fetched weight has its value after the run.
        """
        program = default_main_program() if program is None else program
        if not isinstance(program, Program):
            raise DTypeError(
                f"An Executor runs a Program, not a {type(program).__name__}. "
                "For a function, use hz.to_static(function).program."
            )
        if not isinstance(feed, Mapping | None):
            raise DTypeError(f"feed is a dict from names to arrays, not a {type(feed).__name__}.")
        with eagerly():
            given = _feeds(program, feed or {})
            items = [program.var(x) if isinstance(x, str) else x for x in listed(fetch_list)]
            fetches = tuple(program._value(x, "fetch") for x in items if not _is_stored(x))
            while Startup.unsettled:
                Startup.unsettled.pop().settle()
            program._startup.reset()
            results = iter(
                self._run(program, given, fetches) if fetches or program._updates else ()
            )
        return [np.array(array_of(x) if _is_stored(x) else next(results), order="C") for x in items]

    def _run(
        self, program: Program, given: dict[Value, Array], fetches: tuple[Value, ...]
    ) -> Sequence[Array]:
        trace = program._trace
        fed = tuple(value for value in given if trace.data.get(value.name or "") is not value)
        key = (fetches, frozenset(fed), self._options, program._revision)
        compiled = program._compiled.get(key)
        if compiled is None:
            part = program._cut(fetches, fed, program._for_test)
            compiled = program._compiled[key] = _Compiled(part, self._options)
        part = compiled.part
        if not fetches and not part.writes:
            return ()
        if missing := [repr(value.name) for value in part.inputs if value not in given]:
            raise ArgumentError(
                f"The feed lacks {', '.join(missing)}, which this run needs. {_expected(program)}"
            )
        arrays = [given[value] for value in part.inputs]
        asked: dict[Any, Sequence[float]] = {}
        for value in part.numbers:
            function, place = trace.numbers[value]
            if function not in asked:
                asked[function] = function()
            arrays.append(np.array(asked[function][place], np.float64))
        if not part.writes:
            return compiled.run(arrays)
        return Turn(compiled.written_ids).take(compiled.step, arrays)


def _is_stored(item: Any) -> bool:
    return isinstance(item, Tensor) and item._trace is None and item.is_leaf


def _expected(program: Program) -> str:
    inputs = [f"{name!r}, {describe(v.type)}" for name, v in program._trace.data.items()]
    return f"The program expects {'; '.join(inputs) or 'no feed'}."


def _feeds(program: Program, feed: Mapping[Any, Any]) -> dict[Value, Array]:
    given = {}
    free_sizes: dict[Symbol, tuple[str, int]] = {}
    for key, item in feed.items():
        value = _fed_value(program, key)
        name = key if isinstance(key, str) else value.name or "of a variable"
        given[value] = _converted(program, name, item, value)
        if problem := _misfit(name, given[value].shape, value, free_sizes):
            raise ShapeError(
                f"The feed {name!r} has shape {given[value].shape}, but must {problem}. "
                + _expected(program)
            )
    return given


def _fed_value(program: Program, key: Any) -> Value:
    if not isinstance(key, str):
        return program._value(key, "key of a feed")
    if key in program._trace.named:
        return program._trace.named[key]
    try:
        return program._value(key, "key of a feed")
    except ArgumentError:
        raise ArgumentError(f"The feed {key!r} is unknown. {_expected(program)}") from None


def _misfit(
    name: str, shape: tuple[int, ...], value: Value, free_sizes: dict[Symbol, tuple[str, int]]
) -> str | None:
    """What a feed's shape fails to do. `free_sizes` notes which feed first gave each free size."""
    pairs = list(zip(value.shape, shape, strict=False))
    if len(shape) != len(value.shape) or any(isinstance(d, int) and d != n for d, n in pairs):
        return f"be {describe(value.type)}"
    for dim, size in pairs:
        if isinstance(dim, Symbol):
            first, wanted = free_sizes.setdefault(dim, (name, size))
            if size != wanted:
                return f"share the size {wanted} with {first!r}"
    return None


def _converted(program: Program, name: str, item: Any, value: Value) -> Array:
    try:
        array = np.asarray(item._array("Feeding") if isinstance(item, Tensor) else item)
    except ValueError:
        raise ShapeError(f"The rows of the feed {name!r} differ in length. Pad them.") from None
    if array.dtype == value.dtype:
        return array
    if array.size and _KIND_ORDER.get(array.dtype.kind, 3) > _KIND_ORDER[value.dtype.kind]:
        raise DTypeError(
            f"The feed {name!r} is {array.dtype}, but must be {value.dtype}. {_expected(program)}"
        )
    converted = array.astype(value.dtype)
    if value.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise NumberOverflowError(f"The feed {name!r} has values that {value.dtype} cannot hold.")
    return converted
