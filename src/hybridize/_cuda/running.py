"""Running a schedule from Python: sizes, checks, memory, control flow and launches."""

from __future__ import annotations

import itertools
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hybridize._compiler import memory
from hybridize._compiler.backend import Monitor, Spent
from hybridize._compiler.program import flat_offset
from hybridize._compiler.schedule import Kernel, Step
from hybridize._cuda.device import Device
from hybridize._cuda.frame import Frame, Held
from hybridize._cuda.kernels.writer import Address, Argument, Bits, Extent, Launch, to_bits
from hybridize._cuda.scalars import SPARE
from hybridize._errors import HybridizeError, IndexingError, ShapeError, UnsupportedError
from hybridize._host import deadlines
from hybridize._ir import Block, Node, Value, sizes
from hybridize._ops.checks import Check, CheckSize
from hybridize._ops.control import If, While
from hybridize._ops.creation import Constant
from hybridize._ops.device_array import ALIGNMENT, DeviceArray
from hybridize._ops.gathering import Take
from hybridize._ops.mode import eagerly
from hybridize._ops.movement import Slice
from hybridize._ops.op import Array
from hybridize._ops.replay import blame

if TYPE_CHECKING:
    from hybridize._cuda.graph_code import GraphCode

# Kernels count in 32 bits, and their last tile reaches past the end.
_MOST_ELEMENTS = (1 << 31) - (1 << 16)


class Bound(NamedTuple):
    fixed: dict[Value, Held]
    expected: Sequence[int]


class LoadedGraph:
    def __init__(self, code: GraphCode, device: Device) -> None:
        self.code, self.device = code, device
        device.prepare(code.functions)
        schedule = code.schedule
        self.dying: dict[Block, dict[Step | None, list[Value]]] = {}
        self.leaving: dict[Block, list[Value]] = {}  # the results that end with their block
        self._plan_deaths(schedule.graph, schedule.graph.parameters)
        self.free = {block: set(block.free_values()) for block in schedule.steps}
        self.constants = {
            node: self._placed(node.op.value)
            for node in schedule.graph.walk()
            if isinstance(node.op, Constant)
        }

    def _plan_deaths(self, block: Block, owned: list[Value]) -> None:
        steps = self.code.schedule.steps[block]
        dying = self.dying[block] = memory.last_uses(block, steps, owned)
        self.leaving[block] = [x for x in block.results if x.block is block or x in owned]
        for node in (step for step in steps if isinstance(step, Node)):
            # What dies in a branch is given to each arm, which may then update it in place.
            given = dying[node] if isinstance(node.op, If) else []
            for region in node.regions:
                self._plan_deaths(region, [*region.parameters, *given])

    def _placed(self, array: Any) -> Held:
        return self.device.upload(array) if isinstance(array, np.ndarray) and array.ndim else array

    def bind(self, fixed: Sequence[Array | None], expected: Sequence[int] = ()) -> Bound:
        pairs = zip(self.code.fixed, fixed, strict=True)
        return Bound({value: self._placed(a) for value, a in pairs if a is not None}, expected)

    def __call__(
        self,
        arrays: list[Array],
        bound: Bound,
        monitor: Monitor | None = None,
        spent: Spent | None = None,
    ) -> list[Array] | None:
        """The arrays of `spent` are left alone, so a call that fails has changed nothing."""
        pairs = list(zip(arrays, bound.expected, strict=True))
        if any(weight not in (0, id(array)) for array, weight in pairs):
            return None
        call = _Call(self, monitor)
        with eagerly():
            return call.graph([array for array, weight in pairs if not weight], bound.fixed)

    def free_scratch(self) -> None:
        """Nothing is kept between calls, but in the device's cache."""


class _Call(Frame):
    def __init__(self, loaded: LoadedGraph, monitor: Monitor | None) -> None:
        super().__init__(loaded.device)
        self.loaded, self.code, self.monitor = loaded, loaded.code, monitor

    def graph(self, inputs: Sequence[Held], fixed: dict[Value, Held]) -> list[Held]:
        for value, array in (*fixed.items(), *zip(self.code.inputs, inputs, strict=True)):
            self.bind(value, array)
        if any(self.held[x].shape != self.sizes.shape(x.shape) for x in self.code.inputs):
            raise ShapeError("The sizes of the inputs do not fit the graph.")
        try:
            return self._block(self.code.schedule.graph)
        finally:
            self.settle()  # an earlier check may also be the cause of a later error

    def _block(self, block: Block) -> list[Held]:
        dying = self.loaded.dying[block]
        self._drop(dying[None])
        for step in self.code.schedule.steps[block]:
            dead = dying[step]
            if isinstance(step, Kernel):
                self._kernel(step, dead)
            else:
                self._node(step, dead)
            self._drop(dead)
        results = [self.held[value] for value in block.results]
        self._drop(self.loaded.leaving[block])
        return results

    def _drop(self, values: Sequence[Value]) -> None:
        for value in values:
            self.held.pop(value, None)

    # Kernels.

    def _kernel(self, kernel: Kernel, dead: list[Value]) -> None:
        on_host = self._try_on_host(kernel) if kernel.kind == SPARE else set()
        if on_host.issuperset(kernel.outputs):
            return
        code, started = self.code.kernels[kernel], self._clock()
        try:
            buffers: dict[Any, Held] = {v: self._output(kernel, v, dead) for v in kernel.outputs}
            for launch in code.launches:
                self._repeat(launch, buffers)
        except HybridizeError as error:
            blame(error, kernel.roots[0])
            raise
        if code.count is not None:
            self.settle()
            (result,) = kernel.outputs
            buffers[result] = buffers[result].part((buffers[code.count].item(),))
        for value in kernel.outputs:
            if value not in on_host:
                self.bind(value, buffers[value])
        if self.monitor is not None:
            ended = self._clock()
            self.monitor(kernel, started, ended, [np.asarray(buffers[v]) for v in kernel.outputs])

    def _try_on_host(self, kernel: Kernel) -> set[Value]:
        """Do the nodes whose scalars the host has. Returns their results."""
        done: set[Value] = set()
        for node in kernel.nodes:
            scalars = [value for value in node.operands if not value.shape]
            if all(x in done or (x in kernel.reads and self.is_on_host(x)) for x in scalars):
                self._node(node, [])
                done.add(node.result)
        return done

    def _clock(self) -> int:
        if self.monitor is None:
            return 0
        self.device.wait()
        return time.monotonic_ns()

    def _output(self, kernel: Kernel, value: Value, dead: list[Value]) -> DeviceArray:
        # A size that depends on the data is at most the operand's.
        shape = self.sizes.shape((kernel.roots[0].operands[0] if value.defines else value).shape)
        if (base := kernel.base) is None:
            return self.device.empty(value.dtype, shape)
        return self.writable(base, shape, base in dead and base not in kernel.reads)

    def _repeat(self, launch: Launch, buffers: dict[Any, Held]) -> None:
        if launch.doubling is None:
            self._launch(launch, buffers)
            return
        counter, goal = launch.doubling
        for level in itertools.count():
            self.sizes.define(counter, level)
            if 1 << level >= self.sizes[goal]:
                break
            self._launch(launch, buffers)

    def _launch(self, launch: Launch, buffers: dict[Any, Held]) -> None:
        arguments = [self._argument(argument, buffers) for argument in launch.arguments]
        if programs := _countable(self.sizes[launch.programs]):
            self.device.launch(launch.function, programs, arguments)

    def _argument(self, argument: Argument, buffers: dict[Any, Held]) -> DeviceArray | int:
        if isinstance(argument, Extent):
            return _countable(self.sizes[argument.dim]) // argument.factor
        if isinstance(argument, Address):
            return 0 if self.is_on_host(argument.scalar) else self.held[argument.scalar]
        if isinstance(argument, Bits):
            return to_bits(self.held[argument.scalar]) if self.is_on_host(argument.scalar) else 0
        if argument not in buffers:
            if isinstance(argument, Value):
                held = self.held[argument]
                buffers[argument] = self.device.upload(held) if self.is_on_host(argument) else held
            else:
                dtype, shape = argument.type
                buffers[argument] = self.device.empty(dtype, self.sizes.shape(shape))
        _countable(buffers[argument].size)
        return buffers[argument]

    # Everything else.

    def _node(self, node: Node, dead: list[Value]) -> None:
        op = node.op
        if isinstance(op, CheckSize):
            size = self.sizes[op.size]
            if size < 0 or (size and op.exact):
                self.evaluate(node, ())
        elif isinstance(op, Constant):
            self.bind(node.result, self.loaded.constants[node])
        elif node in self.code.schedule.aliases:
            self.bind(node.result, self._alias(node))
        elif isinstance(op, If):
            arm = node.regions[0 if self.fetch(node.operands[0]) else 1]
            self._bind_all(node.results, self._block(arm))
        elif isinstance(op, While):
            self._while(node, dead)
        elif isinstance(op, Check) and not self.is_on_host(node.operands[0]):
            self.check_later(node)
        elif op.runs_on_host or op.has_effect:
            self._call_python(node)
        else:
            self._bind_all(node.results, self.evaluate(node, [*map(self.fetch, node.operands)]))

    def _bind_all(self, values: Sequence[Value], held: list[Held]) -> None:
        """It empties the list, whose arrays would count as holders of their memory."""
        for value, array in zip(values, held, strict=True):
            self.bind(value, array)
        held.clear()

    def _alias(self, node: Node) -> Held:
        op, x = node.op, node.operands[0]
        whole, shape, start = self.held[x], self.sizes.shape(node.result.shape), 0
        if self.is_on_host(x):
            return whole.reshape(shape)
        if isinstance(op, Slice) and all(shape):
            start = self.sizes[flat_offset(op.starts, x.shape)]
        elif isinstance(op, Take):
            index = int(self.fetch(node.operands[1]))
            if not 0 <= index < whole.shape[op.axis]:
                raise IndexingError("An index in the graph is out of range.")
            start = index * self.sizes[sizes.product(x.shape[op.axis + 1 :])]
        part = whole.part(shape, start)
        # A scalar that held on to a list would stop that from growing in place.
        is_apart = part.address % ALIGNMENT or (not shape and whole.size > 1)
        return self.device.copy(part) if is_apart else part

    def _call_python(self, node: Node) -> None:
        if node.op.runs_on_host:
            self.settle()
        self._bind_all(node.results, self.evaluate(node, [self.held[x] for x in node.operands]))
        for value in node.results:
            held = self.held[value]
            if (held.dtype, held.shape) != (value.dtype, self.sizes.shape(value.shape)):
                raise ShapeError(
                    f"Python returned {held.dtype} of shape {held.shape}, not {value.type}."
                )

    def _while(self, node: Node, dead: list[Value]) -> None:
        (body,), limit = node.regions, int(self.fetch(node.operands[0]))
        go_on, trips = bool(self.fetch(node.operands[1])), 0
        state = [self.held[value] for value in node.operands[2:]]
        self._drop([value for value in dead if value not in self.loaded.free[body]])
        while go_on and trips < limit:
            state.insert(0, np.array(trips, np.int64))
            self._bind_all(body.parameters, state)
            flag, *state = self._block(body)
            if isinstance(flag, DeviceArray):
                self.settle()
            go_on, trips = bool(flag), trips + 1
            deadlines.check()
        self._bind_all(node.results, [np.array(trips, np.int64), *state])


def _countable(number: int) -> int:
    if abs(number) > _MOST_ELEMENTS:
        raise UnsupportedError(
            f"A GPU kernel cannot count to {abs(number):,}: its limit is just under 2**31 elements. "
            "Split the tensor, or use the CPU."
        )
    return number
