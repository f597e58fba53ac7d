"""Functions whose source is not to be had: typed at a prompt, generated, or edited since import.

Their instructions are carried out with the same operations that the syntax tree uses. Only common
instructions are known, and a function with any other is refused.
"""

from __future__ import annotations

import ast
import collections
import dataclasses
import dis
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from hybridize._capture.atoms import UNSET, Held, Keywords
from hybridize._capture.interpreter import (
    attributes,
    calls,
    expressions,
    iteration,
    loops,
    numbers,
    operators,
    raising,
    statements,
    text,
    variables,
)
from hybridize._capture.merging import paths
from hybridize._capture.state.machine import Exit, Frame, Machine
from hybridize._capture.state.signals import PathEnded
from hybridize._errors import CaptureError

_NULL = object()
_STACK = "<stack>"
_SYMBOLS = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "//": operator.floordiv, "%": operator.mod, "**": operator.pow, "@": operator.matmul,
    "&": operator.and_, "|": operator.or_, "^": operator.xor, "<<": operator.lshift,
    ">>": operator.rshift, "<": operator.lt, "<=": operator.le, "==": operator.eq,
    "!=": operator.ne, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_IGNORED = ("RESUME", "NOP", "PRECALL", "EXTENDED_ARG", "COPY_FREE_VARS", "NOT_TAKEN", "END_FOR")
# From 3.15 an iterator has an index above it on the stack.
_ITERATOR_SLOTS = 2 if sys.version_info >= (3, 15) else 1
_ADDERS = {
    "LIST_APPEND": "append", "LIST_EXTEND": "extend", "SET_ADD": "add", "SET_UPDATE": "update",
    "DICT_UPDATE": "update", "DICT_MERGE": "update",
}  # fmt: skip


class _Activation:
    def __init__(self, m: Machine, frame: Frame) -> None:
        self.m = m
        self.frame = frame
        self.code = frame.scope.code
        self.steps = list(dis.get_instructions(self.code))
        self.places = {step.offset: index for index, step in enumerate(self.steps)}
        jumps = [
            (i, self.places[s.argval]) for i, s in enumerate(self.steps) if s.opcode in dis.hasjrel
        ]
        self.targets = {target for _, target in jumps}
        self.loop_ends = {target: index for index, target in jumps if target <= index}
        self.waiting: dict[int, Exit] = collections.defaultdict(Exit)
        self.again: dict[int, Exit] = {}
        self.stack: list[Any] = []
        self.keywords: tuple[str, ...] = ()
        # From 3.12 a comprehension runs in this frame, and puts its own value or cell in the place
        # of a variable's cell for a while. So each path keeps these cells in the frame's slots.
        cleared = {s.argval for s in self.steps if s.opname == "LOAD_FAST_AND_CLEAR"}
        self.swapped = cleared & frame.cells.keys()
        for name in self.swapped:
            m.memory.store(frame, name, frame.cells[name])

    def refuse(self, what: str) -> CaptureError:
        return CaptureError(
            f"The source of {self.code.co_name}() cannot be found, or has changed since it was "
            f"imported, and without it {what} cannot be captured. Put the function in a file, or "
            "reload its module."
        )

    # Control flow. Paths wait at the targets of jumps, which are visited in order.

    def run(self, start: int, stop: int) -> None:
        for index in range(start, stop):
            if index in self.waiting and self.waiting[index].paths:
                self.m.run_to(Exit(), lambda index=index: self._run_from(index))  # type: ignore[misc]

    def _run_from(self, index: int) -> None:
        self.stack = list(paths.join(self.m, self.waiting[index]))
        if index in self.loop_ends and index not in self.again:
            self._loop(index)
        while True:
            step = self.steps[index]
            self.frame.line = (step.positions and step.positions.lineno) or self.frame.line
            self._step(step, index)
            index += 1
            if index in self.targets:
                self.m.suspend(self.waiting[index], tuple(self.stack))

    def _loop(self, head: int) -> None:
        m = self.m
        frame = self.frame
        stop = self.loop_ends[head] + 1
        for inner, end in self.loop_ends.items():
            stop = max(stop, end + 1) if head < inner < stop else stop

        def trip() -> None:
            self.again[head] = again = Exit()
            m.run_to(self.waiting[head], lambda: m.memory.load(frame, _STACK))
            self.run(head, stop)
            del self.again[head]
            m.memory.store(frame, _STACK, paths.join(m, again))

        m.memory.store(frame, _STACK, tuple(self.stack))
        is_for = self.steps[head].opname == "FOR_ITER"
        unrolls = is_for and not iteration.cursor_can_roll(m, self.stack[-_ITERATOR_SLOTS])
        frame.line = self.steps[head].positions.lineno or frame.line  # type: ignore[union-attr]
        loops.repeat(m, lambda: True, trip, Exit(), unrolls)
        raise PathEnded

    def _exit_to(self, step: dis.Instruction, index: int) -> Exit:
        target = self.places[step.argval]
        if target <= index and target not in self.again:
            raise self.refuse("this loop")
        return self.again[target] if target <= index else self.waiting[target]

    def _jump(self, step: dis.Instruction, index: int) -> None:
        m = self.m
        name = step.opname
        exit = self._exit_to(step, index)
        if name == "FOR_ITER":
            spent = Exit()
            stack = self.stack
            # From 3.12 the instructions at the target pop the iterator, and from 3.13 one by one.
            rest = tuple(stack if sys.version_info >= (3, 13) else stack[:-1])
            got = Exit()
            m.run_to(got, lambda: iteration.advance(m, stack[-_ITERATOR_SLOTS], spent))
            m.run_to(exit, lambda: (paths.join(m, spent), rest)[1])
            self.stack = [*stack, paths.join(m, got)]
            return
        flag: Any = True
        if "_IF_" in name:
            value = self.stack[-1] if name.endswith("OR_POP") else self.stack.pop()
            flag = (
                operators.is_same(m, value, None) if "NONE" in name else operators.truth(m, value)
            )
            flag = paths.negate(m, flag) if "FALSE" in name or "NOT_NONE" in name else flag
        paths.when(m, flag, lambda: m.suspend(exit, tuple(self.stack)))
        if name.endswith("OR_POP"):
            self.stack.pop()

    # The other instructions.

    def _step(self, step: dis.Instruction, index: int) -> None:
        name = step.opname.removesuffix("_CHECK").replace("_BORROW", "")
        if "JUMP" in name or name == "FOR_ITER":
            self._jump(step, index)
        elif name in _ADDERS:
            item = self.stack.pop()
            calls.call_method(self.m, self.stack[-step.argval], _ADDERS[name], item)
        elif name in _PLAIN:
            count, function = _PLAIN[name]
            result = function(self, step, *self.pop(step.arg or 0 if count is None else count))
            self.stack += [] if result is _NULL else [result]
        elif name not in _IGNORED:
            method = getattr(self, f"do_{name.lower()}", None)
            if method is None:
                raise self.refuse(f"its {name} instruction")
            method(step)

    def pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def load(self, name: str) -> Held:
        """What a variable's slot holds: its value, or its cell if it has one."""
        if name in self.swapped:
            return self.m.memory.load(self.frame, name)
        cell = variables.cell_of(self.frame, name)
        return variables.load(self.m, self.frame, name) if cell is None else cell

    def store(self, name: str, value: object) -> Held:
        self.m.memory.store(self.frame, name, value)
        return _NULL

    def _holder_of_cell(self, name: str) -> Frame:
        return dataclasses.replace(self.frame, cells={name: self.load(name)})

    def load_from_cell(self, name: str) -> Held:
        return variables.load(self.m, self._holder_of_cell(name), name)

    def store_in_cell(self, name: str, value: object) -> Held:
        variables.store(self.m, self._holder_of_cell(name), name, value)
        return _NULL

    def do_make_cell(self, step: dis.Instruction) -> None:
        # Only a comprehension finds the slot empty. The function's own cells came with its frame.
        if self.load(step.argval) is UNSET:
            self.store(step.argval, self.m.memory.add(types.CellType()))

    def do_load_common_constant(self, step: dis.Instruction) -> None:
        constant = vars(dis)["_common_constants"][step.arg]
        # `all(x for ...)` is compiled to a loop if `all is` the built-in, else to the plain call,
        # which capture knows more about.
        is_tested = self.steps[self.places[step.offset] + 1].opname == "IS_OP"
        self.stack.append(_NULL if is_tested and callable(constant) else constant)

    def do_get_iter(self, step: dis.Instruction) -> None:
        self.stack.append(iteration.make_iterator(self.m, self.stack.pop()))
        self.stack += [_NULL] * (_ITERATOR_SLOTS - 1)

    def do_return_generator(self, step: dis.Instruction) -> None:
        if not self.frame.is_driven:
            raise self.refuse("a generator that is not simply looped over")
        self.stack.append(None)

    def do_yield_value(self, step: Held) -> None:
        assert self.frame.on_yield is not None
        self.stack.append(self.frame.on_yield(self.stack.pop(), step))

    def do_push_null(self, step: dis.Instruction) -> None:
        self.stack.append(_NULL)

    def do_load_fast(self, step: dis.Instruction) -> None:
        self.stack.append(self.load(step.argval))

    do_load_closure = do_load_fast

    def do_load_fast_load_fast(self, step: dis.Instruction) -> None:
        self.stack += map(self.load, step.argval)

    def do_store_fast_load_fast(self, step: dis.Instruction) -> None:
        self.store(step.argval[0], self.stack.pop())
        self.stack.append(self.load(step.argval[1]))

    def do_store_fast_store_fast(self, step: dis.Instruction) -> None:
        for name in step.argval:
            self.store(name, self.stack.pop())

    def do_load_fast_and_clear(self, step: dis.Instruction) -> None:
        self.stack.append(self.m.memory.load(self.frame, step.argval))
        self.store(step.argval, UNSET)

    def do_load_global(self, step: Held) -> None:
        value = variables.load_global(self.m, self.frame, step.argval)
        self.stack += [_NULL, value] if step.arg & 1 else [value]

    def do_load_attr(self, step: dis.Instruction) -> None:
        value = attributes.get_attribute(self.m, self.stack.pop(), step.argval)
        is_method = step.opname == "LOAD_METHOD" or (sys.version_info >= (3, 12) and step.arg & 1)
        self.stack += [_NULL, value] if is_method else [value]

    do_load_method = do_load_attr

    def do_load_super_attr(self, step: Held) -> None:
        function, *arguments = self.pop(3)
        owner = calls.call(self.m, function, arguments, {})
        value = attributes.get_attribute(self.m, owner, step.argval)
        self.stack += [_NULL, value] if step.arg & 1 else [value]

    def do_copy(self, step: Held) -> None:
        self.stack.append(self.stack[-step.arg])

    def do_swap(self, step: Held) -> None:
        self.stack[-1], self.stack[-step.arg] = self.stack[-step.arg], self.stack[-1]

    def do_unpack_sequence(self, step: Held) -> None:
        self.stack += iteration.unpack(self.m, self.stack.pop(), step.arg, None)[::-1]

    def do_unpack_ex(self, step: Held) -> None:
        before, after = step.arg & 255, step.arg >> 8
        self.stack += iteration.unpack(self.m, self.stack.pop(), before + after + 1, before)[::-1]

    def do_map_add(self, step: Held) -> None:
        key, value = self.pop(2)
        operators.set_item(self.m, self.stack[-step.arg], key, value)

    def do_build_map(self, step: Held) -> None:
        is_constant = step.opname == "BUILD_CONST_KEY_MAP"
        items = self.pop(step.arg + 1 if is_constant else 2 * step.arg)
        pairs = zip(
            *((items[-1], items[:-1]) if is_constant else (items[::2], items[1::2])), strict=True
        )
        self.stack.append(calls.call(self.m, dict, [tuple(pairs)], {}))

    do_build_const_key_map = do_build_map

    def do_format_value(self, step: Held) -> None:
        spec = self.stack.pop() if step.arg & 4 else ""
        conversion = ("", "s", "r", "a")[step.arg & 3]
        self.stack.append(text.formatted(self.m, self.stack.pop(), spec, conversion))

    def do_kw_names(self, step: Held) -> None:
        self.keywords = self.code.co_consts[step.arg]

    def do_call(self, step: Held) -> None:
        names = self.stack.pop() if step.opname == "CALL_KW" else self.keywords
        function, *args = (item for item in self.pop(step.arg + 2) if item is not _NULL)
        split = len(args) - len(names)
        self.keywords = ()
        kwargs = dict(zip(names, args[split:], strict=True))
        self.stack.append(calls.call(self.m, function, args[:split], kwargs))

    do_call_kw = do_call

    def do_call_function_ex(self, step: dis.Instruction) -> None:
        count = 3 + (step.arg is None or step.arg & 1)
        function, args, *named = (item for item in self.pop(count) if item is not _NULL)
        kwargs: Keywords = {}
        for mapping in named:
            calls.add_keywords(self.m, kwargs, None, mapping)
        self.stack.append(calls.call(self.m, function, iteration.fixed_items(self.m, args), kwargs))

    def do_make_function(self, step: dis.Instruction) -> None:
        code = self.stack.pop()
        flags = step.arg or 0
        parts = {flag: self.stack.pop() for flag in (8, 4, 2, 1) if flags & flag}
        following = self.steps[self.places[step.offset] + 1 :]
        for later in following:
            if later.opname != "SET_FUNCTION_ATTRIBUTE":
                break
            parts[later.arg or 0] = self.stack.pop()
        named: dict[str, Any] = {}
        if 2 in parts:
            calls.add_keywords(self.m, named, None, parts[2])
        arguments = (code, parts.get(8, ()), parts.get(1, ()), named)
        self.stack.append(expressions.new_function(self.m, self.frame, *arguments))

    def do_set_function_attribute(self, step: dis.Instruction) -> None:
        """`do_make_function` has seen to it."""

    def do_call_intrinsic_1(self, step: dis.Instruction) -> None:
        if step.argrepr not in ("INTRINSIC_LIST_TO_TUPLE", "INTRINSIC_UNARY_POSITIVE"):
            raise self.refuse(f"its {step.argrepr} instruction")
        function = tuple if "TUPLE" in step.argrepr else operator.pos
        self.stack.append(calls.call(self.m, function, [self.stack.pop()], {}))


def _binary(a: _Activation, step: dis.Instruction, left: object, right: object) -> Held:
    symbol = step.argval if step.opname == "COMPARE_OP" else step.argrepr
    if symbol == "[]":
        return operators.get_item(a.m, left, right)
    if symbol in _SYMBOLS:
        return numbers.binary(a.m, _SYMBOLS[symbol], left, right)
    return operators.in_place(a.m, _SYMBOLS[symbol[:-1]], left, right)


def _raise(a: _Activation, step: dis.Instruction, *values: object) -> None:
    if not values:
        raising.throw_new(a.m, RuntimeError, "No active exception to reraise")
    statements.raise_value(a.m, values[0])


def _calling(function: object) -> Callable[..., Any]:
    return lambda a, step, *values: calls.call(a.m, function, values, {})


def _nothing(result: object) -> Held:
    return _NULL


def _return(a: _Activation, value: object) -> None:
    a.m.suspend(a.frame.jumps["return"], value)


# How many values an instruction pops (None: as many as its argument says), and what it pushes.
_PLAIN: dict[str, tuple[int | None, Callable[..., Any]]] = {
    "POP_TOP": (1, lambda a, s, value: _NULL),
    "POP_ITER": (_ITERATOR_SLOTS, lambda a, s, *slots: _NULL),
    "LOAD_CONST": (0, lambda a, s: s.argval),
    "LOAD_SMALL_INT": (0, lambda a, s: s.argval),
    "LOAD_DEREF": (0, lambda a, s: a.load_from_cell(s.argval)),
    "LOAD_ASSERTION_ERROR": (0, lambda a, s: AssertionError),
    "STORE_FAST": (1, lambda a, s, value: a.store(s.argval, value)),
    "STORE_DEREF": (1, lambda a, s, value: a.store_in_cell(s.argval, value)),
    "STORE_GLOBAL": (1, lambda a, s, v: _nothing(a.m.memory.store(a.frame.globals, s.argval, v))),
    "DELETE_FAST": (0, lambda a, s: a.store(s.argval, UNSET)),
    "DELETE_DEREF": (0, lambda a, s: a.store_in_cell(s.argval, UNSET)),
    "DELETE_ATTR": (1, lambda a, s, o: _nothing(attributes.set_attribute(a.m, o, s.argval, UNSET))),
    "DELETE_SUBSCR": (2, lambda a, s, *v: _nothing(calls.call(a.m, operator.delitem, v, {}))),
    "STORE_ATTR": (2, lambda a, s, v, o: _nothing(attributes.set_attribute(a.m, o, s.argval, v))),
    "STORE_SUBSCR": (3, lambda a, s, v, o, k: _nothing(operators.set_item(a.m, o, k, v))),
    "STORE_SLICE": (4, lambda a, s, v, o, *k: _nothing(operators.set_item(a.m, o, slice(*k), v))),
    "BINARY_SUBSCR": (2, _calling(operator.getitem)),
    "BINARY_SLICE": (3, lambda a, s, owner, *ends: operators.get_item(a.m, owner, slice(*ends))),
    "BINARY_OP": (2, _binary),
    "COMPARE_OP": (2, _binary),
    "IS_OP": (2, lambda a, s, x, y: operators.compare(a.m, ast.IsNot if s.arg else ast.Is, x, y)),
    "CONTAINS_OP": (2, lambda a, s, *v: operators.compare(a.m, ast.NotIn if s.arg else ast.In, *v)),
    "UNARY_NEGATIVE": (1, _calling(operator.neg)),
    "UNARY_POSITIVE": (1, _calling(operator.pos)),
    "UNARY_INVERT": (1, _calling(operator.invert)),
    "UNARY_NOT": (1, _calling(operator.not_)),
    "TO_BOOL": (1, _calling(bool)),
    "LIST_TO_TUPLE": (1, _calling(tuple)),
    "FORMAT_SIMPLE": (1, _calling(format)),
    "FORMAT_WITH_SPEC": (2, _calling(format)),
    "CONVERT_VALUE": (1, lambda a, s, value: calls.call(a.m, s.argval, [value], {})),
    "BUILD_TUPLE": (None, lambda a, s, *items: items),
    "BUILD_LIST": (None, lambda a, s, *items: a.m.memory.add_container(list(items))),
    "BUILD_SET": (None, lambda a, s, *items: calls.call(a.m, set, [items], {})),
    "BUILD_SLICE": (None, lambda a, s, *parts: slice(*parts)),
    "BUILD_STRING": (None, lambda a, s, *pieces: text.concatenate(a.m, pieces)),
    "RAISE_VARARGS": (None, _raise),
    "RETURN_VALUE": (1, lambda a, s, value: _return(a, value)),
    "RETURN_CONST": (0, lambda a, s: _return(a, s.argval)),
}


def run(m: Machine, frame: Frame) -> None:
    activation = _Activation(m, frame)
    if any(step.opname == "PUSH_EXC_INFO" for step in activation.steps):
        raise activation.refuse("a try or with block")
    if not {*activation.code.co_cellvars}.isdisjoint(activation.code.co_freevars):
        raise activation.refuse("a comprehension whose closures shadow an outer variable")
    m.run_to(activation.waiting[0], tuple)
    activation.run(0, len(activation.steps))
