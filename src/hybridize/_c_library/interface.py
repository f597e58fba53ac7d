"""The functions that a library's header declares, written around the graphs' own code.

A model is a run of words: the weights' block, the last error, and then for each entry point the
contexts of its prologue and its graph, its table of fixed addresses and its prologue's results.
"""

from __future__ import annotations

import hashlib
import re
from dataclasses import replace
from typing import Any

from hybridize._c_library import header, yielding
from hybridize._c_library.layout import (
    ALIGNMENT,
    DATA,
    KIND,
    OWNER,
    SHAPE,
    TENSOR,
    Library,
    LibraryEntry,
    kind_of,
)
from hybridize._cpu.codegen import units
from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._cpu.driver import GraphCode
from hybridize._cpu.runtime import abi, heap, pool
from hybridize._cpu.runtime.abi import Status
from hybridize._ir import Node, TensorType
from hybridize._ops.checks import Check, CheckSize
from hybridize._ops.yielding import Yield

_WEIGHTS, _ERROR, _FIRST_FREE = range(3)
# The bits of EBX in CPUID leaf 7, and of the state that the system saves, that each set needs.
_NEEDS = {"avx2": (0x128, 0x6), "avx512": (0xC0030128, 0xE6)}


def _text(b: Builder, text: str | bytes) -> Val:
    data = text if isinstance(text, bytes) else text.encode(errors="replace") + b"\0"
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    name = "text" + hashlib.sha256(data).hexdigest()[:16]
    return b.symbol(name, f'private constant [{len(data)} x i8] c"{escaped}"')


def _result_words(module: GraphCode) -> list[int]:
    """Where each result starts, and then the end."""
    starts = [0]
    for value in module.schedule.graph.results:
        starts.append(starts[-1] + (2 + value.type.rank if value.shape else 1))
    return starts


def _call(b: Builder, module: GraphCode, *arguments: Any) -> Val:
    return b.call(module.unit.exports[0], "i64", *arguments)


class _Entry:
    """The code for one entry point, whose part of the model begins at word `start`."""

    def __init__(self, function: LibraryEntry, start: int) -> None:
        self.function = function
        self.prologue, self.main = function.plan.prologue, function.plan.main
        self.derived = _result_words(self.prologue)
        self.prologue_context = start
        self.context = start + abi.SLOTS + len(self.prologue.slots.all) + yielding.WORDS
        self.table = self.context + abi.SLOTS + len(self.main.slots.all)
        self.results = self.table + len(function.weights + function.constants + self.derived)
        self.end = self.results + self.derived[-1]
        self.host = f"hz_host{start}"

    def open(self, b: Builder, model: Val, data: Val, threads: Val) -> Val:
        function, graph = self.function, self.prologue.schedule.graph
        for context in (model.at(self.prologue_context), model.at(self.context)):
            for word, value in (
                (heap.PREVIOUS, context),
                (heap.NEXT, context),
                (abi.THREADS, threads),
            ):
                b.store(value, context.at(word))
        offsets = function.weights + function.prologue_constants
        table, results = b.stack("ptr", len(offsets) + 2), model.at(self.results)
        for position, offset in enumerate(offsets):
            b.store(data.at(offset, "i8"), table.at(position))
        status = _call(b, self.prologue, model.at(self.prologue_context), table, table, results)
        self._free_slots(b, model.at(self.prologue_context), self.prologue)
        addresses = [data.at(offset, "i8") for offset in function.weights]
        for result, word in zip(graph.results, self.derived, strict=False):
            addresses.append(
                b.load(results.at(word + 1), "ptr") if result.shape else results.at(word)
            )
        addresses += [data.at(offset, "i8") for offset in function.constants]
        for position, address in enumerate(addresses):
            b.store(address, model.at(self.table + position))
        return status

    @staticmethod
    def _free_slots(b: Builder, context: Val, module: GraphCode) -> None:
        with b.loop(abi.SLOTS, abi.SLOTS + len(module.slots.all)) as word:
            b.call("hz_release", "void", b.load(context.at(word), "ptr"))

    def close(self, b: Builder, model: Val) -> None:
        self._free_slots(b, model.at(self.context), self.main)
        for value, word in zip(self.prologue.schedule.graph.results, self.derived, strict=False):
            if value.shape:
                b.call("hz_release", "void", b.load(model.at(self.results + word), "ptr"))

    def run(self) -> Builder:
        is_generator = bool(self.function.routine.yields)
        b = Builder(["ptr"] * (3 + is_generator), "i32")
        model, inputs, outputs = b.parameters[:3]
        if is_generator:
            self._listen(b, model, *b.parameters[2:])
        data = b.load(model.at(_WEIGHTS), "ptr").at(heap.HEADER, "i8")
        words, starts = self._arguments(b, model, inputs, data), _result_words(self.main)
        arguments, results = b.stack("i64", len(words) + 2), b.stack("i64", starts[-1] + 2)
        for position, word in enumerate(words):
            b.store(word, arguments.at(position))
        status = _call(
            b, self.main, model.at(self.context), arguments, model.at(self.table), results
        )
        with b.when(status.ne(0)):
            b.store(
                self._reason(b, status, b.load(model.at(self.context + abi.FAILED_SITE))),
                model.at(_ERROR),
            )
            b.finish(status.to("i32", "trunc"))
        types = [v.type for v in self.main.schedule.graph.results]
        count = len(types) - len(self.function.writes)
        for index in range(count):
            _give(b, types[index], results.at(starts[index]), outputs.at(index * TENSOR))
        for index, offset in enumerate(self.function.writes, count):
            _write_back(b, types[index], results.at(starts[index]), data.at(offset, "i8"))
        b.finish(0)
        return b

    def _listen(self, b: Builder, model: Val, callback: Val, user: Val) -> None:
        with b.when(callback.eq(0)):
            b.store(_text(b, "A generator needs a callback."), model.at(_ERROR))
            b.finish(int(Status.BAD_ARGUMENT))
        for word, value in (
            (abi.HOST, Val(b, "ptr", f"@{self.host}")),
            (yielding.CALLBACK, callback),
            (yielding.USER, user),
            (yielding.IS_CLOSED, 0),
        ):
            b.store(value, model.at(self.context + word))

    def _arguments(self, b: Builder, model: Val, inputs: Val, data: Val) -> list[Any]:
        words: list[Any] = []
        types = self.function.routine.input_types
        for index, type in enumerate(types):
            tensor = inputs.at(index * TENSOR)
            with b.when(b.load(tensor.at(KIND)).ne(kind_of(type))):
                reason = f"Input {index} must be {type.dtype} with {type.rank} axes."
                b.store(_text(b, reason), model.at(_ERROR))
                b.finish(int(Status.BAD_ARGUMENT))
            words += [b.load(tensor.at(word)) for word in (DATA, *range(SHAPE, SHAPE + type.rank))]
        for offset, value in zip(
            self.function.variables, self.main.inputs[len(types) :], strict=True
        ):
            words += [data.at(offset, "i8"), *value.shape]
        return words + [0] * len(self.main.reusable)

    def _reason(self, b: Builder, status: Val, site: Val) -> Val:
        reason = _text(b, "")
        for index, node in enumerate(site.step for site in self.main.sites):
            if isinstance(node, Node) and (message := _complaint(node)):
                reason = b.select(site.eq(index), _text(b, f"{node.source}: {message}"), reason)
        for code, (_, message) in abi.FAILURES.items():
            reason = b.select(status.eq(int(code)), _text(b, message), reason)
        return reason


def _complaint(node: Node) -> str | None:
    """Why a graph would stop at this node."""
    if isinstance(node.op, Check | CheckSize):
        return re.sub(r"\{[^{}]*\}", "...", node.op.message) or node.op.error.__name__
    return "The generator went on after it was closed." if isinstance(node.op, Yield) else None


def _give(b: Builder, type: TensorType, result: Val, tensor: Val) -> None:
    b.store(kind_of(type), tensor.at(KIND))
    for axis in range(type.rank):
        b.store(b.load(result.at(2 + axis)), tensor.at(SHAPE + axis))
    if type.shape:
        b.store(b.load(result), tensor.at(OWNER))
        b.store(b.load(result.at(1)), tensor.at(DATA))
        return
    block = b.call("hz_new", "ptr", 8)
    with b.when(block.eq(0)):
        b.finish(int(Status.NO_MEMORY))
    b.store(b.load(result), block.at(heap.HEADER, "i8"))
    b.store(block, tensor.at(OWNER))
    b.store(block.at(heap.HEADER, "i8"), tensor.at(DATA))


def _write_back(b: Builder, type: TensorType, result: Val, state: Val) -> None:
    b.call(
        "memcpy",
        "ptr",
        state,
        b.load(result.at(1), "ptr") if type.shape else result,
        type.size * type.dtype.itemsize,
    )
    if type.shape:
        b.call("hz_release", "void", b.load(result, "ptr"))


def _require_cpu(b: Builder, name: str) -> None:
    def register(instruction: str, constraints: str, index: int, *arguments: int) -> Val:
        kind = "{" + ", ".join(["i32"] * constraints.count("=")) + "}"
        given = ", ".join(f"i32 {argument}" for argument in arguments)
        values = b.emit(
            kind, f'call {kind} asm sideeffect "{instruction}", "{constraints}"({given})'
        )
        return b.emit("i32", f"extractvalue {values}, {index}")

    cpuid, (features, saved) = "={ax},={bx},={cx},={dx},{ax},{cx}", _NEEDS[name]
    tests: list[tuple[Any, int]] = [
        (("cpuid", cpuid, 2, 1, 0), 0x18001000),  # FMA, AVX, and XGETBV itself
        (("cpuid", cpuid, 1, 7, 0), features),
        (("xgetbv", "={ax},={dx},{cx}", 0, 0), saved),
    ]
    for query, bits in tests:
        with b.when((register(*query) & bits).ne(bits)):
            b.finish(header.WRONG_CPU)


def _allowed_cores(b: Builder) -> Val:
    mask, count = b.stack("i64", 16), b.variable(0)
    with (
        b.when(b.call("sched_getaffinity", "i32", b.value(0, "i32"), 128, mask).eq(0)),
        b.loop(0, 16) as word,
    ):
        count.set(count.get() + b.intrinsic("ctpop", b.load(mask.at(word))))
    return count.get()


def _read_weights(b: Builder, library: Library, path: Val) -> Val:
    size, file = library.weights.size, b.call("fopen", "ptr", path, _text(b, "rb"))
    with b.when(file.eq(0)):
        b.finish(header.BAD_WEIGHTS)
    block = b.call("hz_new", "ptr", size + 1)
    with b.when(block.eq(0)):
        b.call("fclose", "i32", file)
        b.finish(int(Status.NO_MEMORY))
    data = block.at(heap.HEADER, "i8")
    count = b.call("fread", "i64", data, 1, size + 1, file)
    b.call("fclose", "i32", file)
    differs = b.call(
        "memcmp", "i32", data, _text(b, library.weights.stamp), b.least(count, ALIGNMENT)
    )
    with b.when(count.ne(size) | differs.ne(0)):
        b.call("hz_release", "void", block)
        b.finish(header.BAD_WEIGHTS)
    return block


def _open(library: Library, entries: list[_Entry]) -> Builder:
    b = Builder(["ptr", "i32", "ptr"], "i32")
    path, asked, handle = b.parameters
    b.store(b.value(0, "ptr"), handle)
    if library.target.name in _NEEDS and units.has_assembler(library.target):
        _require_cpu(b, library.target.name)
    threads = b.select(asked > 0, asked.to("i64", "sext"), _allowed_cores(b))
    threads = b.most(b.least(threads, pool.MOST_THREADS), 1)
    block, model = _read_weights(b, library, path), b.call("calloc", "ptr", entries[-1].end, 8)
    with b.when(model.eq(0)):
        b.call("hz_release", "void", block)
        b.finish(int(Status.NO_MEMORY))
    b.store(block, model.at(_WEIGHTS))
    b.store(_text(b, ""), model.at(_ERROR))
    for entry in entries:
        status = entry.open(b, model, block.at(heap.HEADER, "i8"), threads)
        with b.when(status.ne(0)):
            b.call(f"{library.name}_close", "void", model)
            b.finish(status.to("i32", "trunc"))
    b.store(model, handle)
    b.finish(0)
    return b


def _close(entries: list[_Entry]) -> Builder:
    b = Builder(["ptr"])
    (model,) = b.parameters
    with b.when(model.ne(0)):
        for entry in entries:
            entry.close(b, model)
        b.call("hz_release", "void", b.load(model.at(_WEIGHTS), "ptr"))
        b.call("hz_trim", "void")
        b.call("free", "void", model)
    return b


def _release() -> Builder:
    b = Builder(["ptr"])
    (tensor,) = b.parameters
    b.call("hz_release", "void", b.load(tensor.at(OWNER), "ptr"))
    for word in (OWNER, DATA):
        b.store(0, tensor.at(word))
    return b


def _error() -> Builder:
    b = Builder(["ptr"], "ptr")
    b.finish(b.load(b.parameters[0].at(_ERROR), "ptr"))
    return b


def interface_unit(library: Library) -> units.Unit:
    entries: list[_Entry] = []
    for function in library.functions:
        entries.append(_Entry(function, entries[-1].end if entries else _FIRST_FREE))
    parts = {
        "open": _open(library, entries),
        "close": _close(entries),
        "release": _release(),
        "error": _error(),
    }
    functions = {f"{library.name}_{suffix}": builder for suffix, builder in parts.items()}
    functions |= {header.run_name(library, entry.function): entry.run() for entry in entries}
    needs = [module.unit for entry in entries for module in (entry.prologue, entry.main)]
    hosts = {e.host: yielding.host(e.main) for e in entries if e.function.routine.yields}
    # This code runs before the CPU has been checked, so it uses no optional instructions.
    unit = units.library_unit(replace(library.target, features=""), functions | hosts, needs)
    return replace(unit, exports=tuple(functions))
