"""Where each value of a running graph is, and what its sizes are."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from hybridize._cuda.device import Block, Device
from hybridize._ir import Dim, Node, Shape, Size, Symbol, Value, sizes
from hybridize._ops.device_array import DeviceArray
from hybridize._ops.op import Array, as_tuple
from hybridize._ops.replay import blame

# The value of a tensor with axes is on the device. A scalar's may be on the host.
Held = Any
_MOST_UNSETTLED = 256  # checks


class Sizes(dict[Dim, int]):
    """Works each size out once, until a symbol in it changes."""

    def __missing__(self, dim: Dim) -> int:
        if not isinstance(dim, Size):
            return dim
        assert not isinstance(dim, Symbol), f"the size {dim} is used where it is not defined"
        if isinstance(dim, sizes.Call):
            value: Any = sizes.FUNCTIONS[dim.function](*map(self.__getitem__, dim.arguments))
        else:
            terms = sizes.terms(dim).items()
            value = sum(math.prod(map(self.__getitem__, factors), start=c) for factors, c in terms)
        self[dim] = value
        return value

    def define(self, symbol: Symbol, value: int) -> None:
        if self.get(symbol, value) != value:
            for dim in [dim for dim in self if isinstance(dim, Size) and symbol in dim.symbols]:
                del self[dim]
        self[symbol] = value

    def shape(self, shape: Shape) -> tuple[int, ...]:
        return tuple(map(self.__getitem__, shape))


class Frame:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.sizes = Sizes()
        self.held: dict[Value, Held] = {}
        # Checks of values on the device, which are not looked at until the host must wait anyway.
        self._unsettled: list[tuple[Node, Sequence[Held]]] = []

    def bind(self, value: Value, held: Held) -> None:
        """Each value has an array object of its own, so the holders of a block can be counted."""
        if isinstance(held, DeviceArray):
            held = held.part(held.shape)
        elif held.ndim:
            held = self.device.upload(held)
        self.held[value] = held
        for symbol, axis in value.defines.items():
            self.sizes.define(symbol, int(self.fetch(value)) if axis is None else held.shape[axis])

    def is_on_host(self, value: Value) -> bool:
        return not isinstance(self.held[value], DeviceArray)

    def fetch(self, value: Value) -> Array:
        """A scalar on the host. This is where the host waits."""
        if not self.is_on_host(value):
            self.settle()
            self.held[value] = self.device.download(self.held[value])
        return self.held[value]

    def writable(self, value: Value, shape: tuple[int, ...], is_dead: bool) -> DeviceArray:
        """An array that begins with a value's elements. It copies only if it must."""
        old = self.held.pop(value) if is_dead else self.held[value]
        old = old if isinstance(old, DeviceArray) else self.device.upload(old)
        needed = math.prod(shape) * old.dtype.itemsize
        # One reference is the array's, and the other is the argument of this call.
        is_ours = is_dead and isinstance(old.memory, Block) and sys.getrefcount(old.memory) == 2
        if not is_ours or old.address + needed > old.memory.address + old.memory.capacity:
            old = self.device.copy(old, needed if needed == old.nbytes else needed + needed // 2)
        return old.part(shape)

    def evaluate(self, node: Node, operands: Sequence[Held]) -> list[Held]:
        """Run a node on the host."""
        try:
            symbols = sizes.symbols_in(node.op.sizes())
            op = node.op.substitute({s: self.sizes[s] for s in symbols if s in self.sizes})
            with np.errstate(all="ignore"):
                results = as_tuple(op.evaluate(*operands))
        except Exception as error:
            blame(error, node)
            raise
        return [r if isinstance(r, DeviceArray) else np.asarray(r) for r in results]

    def check_later(self, node: Node) -> None:
        """Kernels stay within their arrays whatever the indices are, so they need not wait."""
        self._unsettled.append((node, [self.held[value] for value in node.operands]))
        if len(self._unsettled) == _MOST_UNSETTLED:
            self.settle()

    def settle(self) -> None:
        """Raise the error of the first check that has failed."""
        checks, self._unsettled = self._unsettled, []
        for node, operands in checks:
            self.evaluate(node, operands)
