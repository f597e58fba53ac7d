"""The function that runs a whole graph: sizes, checks, memory, control flow and kernel launches."""

from __future__ import annotations

import functools
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybridize._compiler import memory
from hybridize._compiler.program import flat_offset
from hybridize._compiler.schedule import Kernel, Schedule, Step
from hybridize._cpu import kernels
from hybridize._cpu.codegen import arithmetic, units
from hybridize._cpu.codegen.builder import Builder, Val, element_type
from hybridize._cpu.frame import Buffer, Carrier, Frame, Held, byte_size
from hybridize._cpu.kernels.base import Code, Launch, Temporary
from hybridize._cpu.kernels.twins import Twins
from hybridize._cpu.runtime import abi, heap, pool
from hybridize._cpu.runtime.abi import Status
from hybridize._cpu.runtime.callbacks import Site
from hybridize._cpu.runtime.loaded_code import Binary
from hybridize._cpu.target import Target
from hybridize._ir import Block, Dim, Node, Symbol, Value, sizes
from hybridize._ops.checks import Check, CheckSize
from hybridize._ops.control import If, While
from hybridize._ops.creation import Constant, SizeValue
from hybridize._ops.gathering import Take
from hybridize._ops.movement import Slice
from hybridize._ops.op import Array
from hybridize._ops.scalar import AsSize

_POLL_EVERY = 1 << 26  # ticks of the cycle counter on x86, some 20 ms
_USUAL_WORKSPACE = 320 << 10
_MOST_OPTIMISED_KERNELS = 400


@dataclass
class GraphCode:
    """A compiled graph, not yet loaded."""

    unit: units.Unit
    schedule: Schedule
    inputs: list[Value]
    # The inputs, by position among them, that a result may be written over.
    reusable: list[int]
    constants: list[Array]
    sites: list[Site]
    codes: dict[Kernel, Code]
    slots: memory.Slots

    def scratch_bytes(self, known: Mapping[Symbol, Dim]) -> int:
        return self.slots.total_bytes(known)

    def binary(self) -> Binary:
        inputs, results = (
            [(value.dtype, value.type.rank) for value in values]
            for values in (self.inputs, self.schedule.graph.results)
        )
        slots = len(self.slots.all)
        sites = dict(enumerate(self.sites))
        return Binary(self.unit, inputs, results, self.reusable, slots, self.constants, sites)


@dataclass
class Driver:
    target: Target
    schedule: Schedule
    monitored: bool
    constants: list[Array] = field(default_factory=list)
    sites: list[Site] = field(default_factory=list)
    codes: dict[Kernel, Code] = field(default_factory=dict)

    def build(self, fixed: Sequence[Value]) -> GraphCode:
        """The `fixed` parameters come from the table of that name, in order."""
        b = self.b = Builder(["ptr"] * 4, "i64")
        self.context, arguments, self.fixed, results = b.parameters
        self.frame = Frame(b, self.context)
        self.fixed_count, self.escaping = len(fixed), memory.escaping_values(self.schedule)
        self.deaths: dict[Value, int] = {}  # the position in its block after which a value is dead
        self._words: dict[int, Val] = {}
        self.twins = Twins(functools.partial(kernels.generate, self.target))
        graph, unchanging = self.schedule.graph, set(fixed)
        inputs = [value for value in graph.parameters if value not in unchanging]
        offered = self._read_arguments(inputs, arguments)
        reuse = memory.reusable_inputs(self.schedule, inputs)
        self.offers = {result: offered.at(position) for position, result in enumerate(reuse)}
        self._has_asked_for_offers = False
        reusable = [inputs.index(value) for value in reuse.values()]
        for position, value in enumerate(fixed):
            address = b.load(self.fixed.at(position), "ptr")
            self.frame.bind(value, self.frame.from_address(value, address))
        self._write_results(graph, self._block(graph, []), results)
        b.finish(0)
        self.frame.emit_exits()
        launches = [launch for code in self.codes.values() for launch in code.launches]
        needs = [unit for launch in launches for unit in launch.all_units]
        # Code between kernels takes no time to run, unless a short loop repeats it. To optimise it
        # takes time that is quadratic in its length.
        loops = any(isinstance(node.op, While) for node in graph.walk())
        optimize = loops and len(self.codes) <= _MOST_OPTIMISED_KERNELS
        needs.insert(0, abi.runtime_unit(self.target))
        unit = units.function_unit(self.target, b, needs, optimize)
        return GraphCode(
            unit,
            self.schedule,
            inputs,
            reusable,
            self.constants,
            self.sites,
            self.codes,
            self.frame.slots,
        )

    def _read_arguments(self, inputs: Sequence[Value], words: Val) -> Val:
        b, frame = self.b, self.frame
        given: list[tuple[Val, Dim]] = []
        for value in inputs:
            extents = [b.load(words.at(1 + axis)) for axis in range(value.type.rank)]
            frame.bind(value, frame.from_address(value, b.load(words, "ptr")), extents)
            given += zip(extents, value.shape, strict=True)
            words = words.at(1 + value.type.rank)
        for extent, dim in given:
            expected = frame.size(dim)
            b.leave_if(
                extent < 0 if expected is extent else extent.ne(expected),
                frame.exits[Status.BAD_ARGUMENT],
            )
        return words

    def _write_results(self, graph: Block, results: Sequence[Held], words: Val) -> None:
        b, frame, blocks = self.b, self.frame, []
        for value, held in zip(graph.results, results, strict=True):
            if isinstance(held, Val):
                b.store(held, words)
                words = words.at(1)
                continue
            block, data = b.variable(frame.block_of(held)), b.variable(held.data)
            size = byte_size(value.type)
            frame.size(size)
            with b.when(
                block.get().eq(0)
            ):  # it is an input or a constant, which is not ours to give
                copy = frame.claim(held, size, size)
                block.set(copy.block)
                data.set(copy.data)
            blocks.append(block.get())
            for word in (blocks[-1], data.get(), *map(frame.size, value.shape)):
                b.store(word, words)
                words = words.at(1)
        for result in blocks:
            heap.unlink(b, result)

    def _block(self, block: Block, owned: list[Value]) -> list[Held]:
        """Emit a block that holds references to `owned`. Each result holds one of its own."""
        frame, steps = self.frame, self.schedule.steps[block]
        dying = memory.last_uses(block, steps, owned)
        self.deaths |= {v: at for at, step in enumerate((None, *steps)) for v in dying[step]}
        for at, step in enumerate((None, *steps)):
            dead, self.position = dying[step], at
            if isinstance(step, Kernel):
                self._kernel(step, dead)
            elif step is not None:
                self._node(step, dead)
            for value in dead:
                frame.release(frame.held[value])
        mine = [v for v in dict.fromkeys(block.results) if v.block is block or v in owned]
        return [self._hand_over(value, mine) for value in block.results]

    def _hand_over(self, value: Value, dead: list[Value]) -> Held:
        """A reference to a value: the one that it has, if it is among the `dead`, else a new one."""
        if value in dead:
            dead.remove(value)
            return self.frame.held[value]
        return self.frame.share(self.frame.held[value])

    def _pack(self, words: Sequence[Val], room: int = 0) -> Val:
        count = 1 << max(len(words), room, 16).bit_length()
        if count not in self._words:
            self._words[count] = self.b.stack("i64", count)
        for position, word in enumerate(words):
            self.b.store(word, self._words[count].at(position))
        return self._words[count]

    # Kernels.

    def _kernel(self, kernel: Kernel, dead: list[Value]) -> None:
        b, frame = self.b, self.frame
        code = self.codes[kernel] = self.twins.code(kernel)
        started = self._clock()
        buffers: dict[Any, Buffer] = {v: self._output(kernel, v, dead) for v in kernel.outputs}
        listed = (item for launch in code.launches for item in launch.arguments)
        temporaries = dict.fromkeys(item for item in listed if isinstance(item, Temporary))
        buffers.update({item: frame.allocate(byte_size(item.type), False) for item in temporaries})
        for launch in code.launches:
            self._launch(launch, buffers)
        extents = [] if code.count is None else [b.load(buffers[code.count].data)]
        for value in kernel.outputs:
            held = buffers[value] if value.shape else frame.from_address(value, buffers[value].data)
            frame.bind(value, held, extents)
        for temporary in temporaries:
            frame.release(buffers[temporary])
        if started is not None:
            self._call_host(kernel, kernel.outputs, [started, self._clock()])

    def _clock(self) -> Any:
        if not self.monitored:
            return None
        b, now = self.b, self.b.stack("i64", 2)
        b.call("clock_gettime", "i32", b.value(time.CLOCK_MONOTONIC, "i32"), now)
        return b.load(now) * 1_000_000_000 + b.load(now.at(1))

    def _output(self, kernel: Kernel, value: Value, dead: list[Value]) -> Buffer:
        frame, base = self.frame, kernel.base
        if not value.shape:
            return Buffer(self.b.stack("i64"))
        if value in self.offers:
            self._ask_for_offers()
            offered = self.b.load(self.offers[value], "ptr")
            size = byte_size(value.type)
            buffer = frame.reuse(offered, size)
            if base is not None:
                with self.b.when(offered.eq(0)):
                    self.b.call("memcpy", "ptr", buffer.data, frame.address(base), frame.size(size))
            return buffer
        if base is None:
            # A size that depends on the data is at most the operand's.
            largest = (
                value.type.with_shape(kernel.roots[0].operands[0].shape)
                if value.defines
                else value.type
            )
            return frame.allocate(
                byte_size(largest),
                value in self.escaping,
                self.deaths.get(value, 0) - self.position,
            )
        old = self._hand_over(base, [] if base in kernel.reads else dead)
        assert isinstance(old, Buffer)
        return frame.claim(old, byte_size(base.type), byte_size(value.type))

    def _ask_for_offers(self) -> None:
        if not self._has_asked_for_offers:
            self._has_asked_for_offers = True
            record = self.b.load(self.context.at(abi.OFFER), "ptr")
            with self.b.when(record.ne(0)):
                self.b.call(self.b.load(record, "ptr"), "void", record)

    def _launch(self, launch: Launch, buffers: dict[Any, Buffer]) -> None:
        b, words = self.b, [self.b.load(self.context.at(abi.THREADS))]
        for item in launch.arguments:
            if isinstance(item, Temporary) or item in buffers:
                words.append(buffers[item].data)
            elif isinstance(item, Value):
                words.append(self.frame.address(item))
            elif isinstance(item, units.Unit):
                words.append(self._function(item))
            else:
                words.append(self.frame.size(item))
        workspace = Buffer(self.frame.null)
        if launch.workspace:
            # One size for most kernels, so that the heap keeps giving the block that is in cache.
            workspace = self.frame.allocate(max(launch.workspace, _USUAL_WORKSPACE), True)
        b.call("hz_run", "void", self._function(launch.unit), self._pack(words), workspace.data)
        self.frame.release(workspace)

    def _function(self, unit: units.Unit) -> Val:
        (name,) = unit.exports
        self.b.declarations[name] = f"declare i64 @{name}({', '.join(pool.KERNEL_PARAMETERS)})"
        return Val(self.b, "ptr", "@" + name)

    # Everything else.

    def _node(self, node: Node, dead: list[Value]) -> None:
        op = node.op
        if isinstance(op, If):
            self._if(node, dead)
        elif isinstance(op, While):
            self._while(node, dead)
        elif isinstance(op, Check | CheckSize):
            self._check(node)
        elif op.runs_on_host or op.has_effect:
            self._run_on_host(node)
        else:
            is_alias = node in self.schedule.aliases
            self.frame.bind(
                node.result, self._alias(node, dead) if is_alias else self._simple(node)
            )

    def _simple(self, node: Node) -> Held:
        b, frame, op = self.b, self.frame, node.op
        if isinstance(op, Constant) and op.value.ndim:
            self.constants.append(op.value)
            return Buffer(b.load(self.fixed.at(self.fixed_count + len(self.constants) - 1), "ptr"))
        if isinstance(op, Constant):
            return b.value(op.value.item(), element_type(node.result.dtype))
        if isinstance(op, SizeValue):
            return frame.size(op.size)
        operands = [frame.scalar(value) for value in node.operands]
        if isinstance(op, AsSize):
            return operands[0] if op.signed else b.most(operands[0], 0)
        return arithmetic.apply(op, node.operands[0].dtype, operands)

    def _alias(self, node: Node, dead: list[Value]) -> Held:
        b, frame, op, x = self.b, self.frame, node.op, node.operands[0]
        if not x.shape:
            if not node.result.shape:
                return frame.held[x]
            buffer = frame.allocate(x.dtype.itemsize, node.result in self.escaping)
            b.store(frame.scalar(x), buffer.data)
            return buffer
        offset: Val | int = 0
        if isinstance(op, Slice):
            offset = frame.size(flat_offset(op.starts, x.shape))
        elif isinstance(op, Take):
            index = frame.scalar(node.operands[1])
            b.leave_if(~index.within(frame.size(x.shape[op.axis])), frame.exits[Status.BAD_INDEX])
            offset = index * frame.size(sizes.product(x.shape[op.axis + 1 :]))
        whole = frame.buffer(x)
        data = whole.data.at(offset, element_type(x.dtype))
        if not node.result.shape:
            return frame.from_address(node.result, data)
        self._hand_over(x, dead)
        return Buffer(data, whole.block, whole.slot)

    def _call_host(
        self, step: Step, values: Sequence[Value], extra: Sequence[Val] = (), room: int = 0
    ) -> Val:
        b, frame = self.b, self.frame
        symbols = () if isinstance(step, Kernel) else sizes.symbols_in(step.op.sizes())
        symbols = tuple(symbol for symbol in symbols if symbol in frame.size.known)
        words = [frame.size(symbol) for symbol in symbols]
        for value in values:
            words += [frame.address(value), *map(frame.size, value.shape)]
        message = self._pack([*words, *extra], room)
        b.store(message, self.context.at(abi.MESSAGE))
        self.sites.append(Site(step, symbols, values))
        self._ask_host(
            len(self.sites) - 1, isinstance(step, Node) and isinstance(step.op, Check | CheckSize)
        )
        return message

    def _ask_host(self, site: int, is_fatal: bool) -> None:
        b, stopped = self.b, self.frame.exits[Status.STOPPED]
        b.store(site, self.context.at(abi.FAILED_SITE))
        host = b.load(self.context.at(abi.HOST), "ptr")
        with b.when(host.ne(0)):
            b.leave_if(b.call(host, "i64", site, self.context).ne(1), stopped)
        if is_fatal:
            b.leave_if(b.value(1, "i1"), stopped)

    def _check(self, node: Node) -> None:
        if isinstance(node.op, CheckSize):
            size = self.frame.size(node.op.size)
            fails = size.ne(0) if node.op.exact else size < 0
        else:
            fails = ~self.frame.scalar(node.operands[0])
        with self.b.when(fails), self.frame.size.scope():
            self._call_host(node, node.operands)

    def _run_on_host(self, node: Node) -> None:
        b, frame = self.b, self.frame
        words = self._call_host(
            node, node.operands, room=sum(1 + v.type.rank for v in node.results)
        )
        for value in node.results:
            buffer = frame.of_block(b.load(words, "ptr"))
            extents = [b.load(words.at(1 + axis)) for axis in range(value.type.rank)]
            frame.bind(
                value, buffer if value.shape else frame.from_address(value, buffer.data), extents
            )
            if not value.shape:
                frame.release(buffer)
            for extent, dim in zip(extents, value.shape, strict=True):
                b.leave_if(extent.ne(frame.size(dim)), frame.exits[Status.BAD_RESULT])
            words = words.at(1 + value.type.rank)

    def _if(self, node: Node, dead: list[Value]) -> None:
        frame = self.frame
        carriers = [Carrier(frame, result) for result in node.results]
        # What dies here is given to each arm, which may then update it in place.
        given = [
            v for v in dead if v not in node.results and v.shape and frame.buffer(v).slot is None
        ]
        dead[:] = [value for value in dead if value not in given]
        for holds in self.b.either(frame.scalar(node.operands[0])):
            arm = node.regions[0 if holds else 1]
            with frame.size.scope():
                for carrier, value, held in zip(
                    carriers, arm.results, self._block(arm, given), strict=True
                ):
                    carrier.put(value, held)
        for carrier, result in zip(carriers, node.results, strict=True):
            carrier.take(result)

    def _while(self, node: Node, dead: list[Value]) -> None:
        b, frame, (body,) = self.b, self.frame, node.regions
        counter, *state = body.parameters
        carriers, still_read = [Carrier(frame, value) for value in state], set(body.free_values())
        for carrier, value in zip(carriers, node.operands[2:], strict=True):
            carrier.put(value, self._hand_over(value, [] if value in still_read else dead))
        trips, go_on = b.variable(0), b.variable(frame.scalar(node.operands[1]))
        with b.forever() as finished, frame.size.scope():
            b.leave_if(~go_on.get() | (trips.get() >= frame.scalar(node.operands[0])), finished)
            frame.bind(counter, trips.get())
            for carrier, value in zip(carriers, state, strict=True):
                carrier.take(value)
            flag, *results = self._block(body, state)
            for carrier, value, held in zip(carriers, body.results[1:], results, strict=True):
                carrier.put(value, held)
            go_on.set(flag)
            trips.set(trips.get() + 1)
            self._poll(
                trips.get(),
                any(isinstance(s, Kernel) or s.regions for s in self.schedule.steps[body]),
            )
        frame.bind(node.results[0], trips.get())
        for carrier, result in zip(carriers, node.results[1:], strict=True):
            carrier.take(result)

    def _poll(self, trips: Val, is_slow: bool) -> None:
        b, last = self.b, self.context.at(abi.LAST_POLL)
        with b.when((trips & (0 if is_slow else 1023)).eq(0)):
            now = b.call("llvm.readcyclecounter", "i64")
            with b.when(
                ~(now - b.load(last)).within(_POLL_EVERY >> (0 if self.target.is_x86 else 5))
            ):
                b.store(now, last)
                self._ask_host(abi.POLL, False)
