"""The counter-based generator: each element is a hash of the seed, the draw and its position."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError
from hybridize._host.turns import Turn
from hybridize._ir import Dim, DType, Shape, dtypes, sizes
from hybridize._ops import checks, creation, elementwise, movement, scalar, variables
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor, wrap

# The constants of SplitMix64 (Steele, Lea and Flood, 2014). Changing one changes all draws.
_STRIDE, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
# Eager mode hashes this many elements at a time, so that the temporaries stay in the cache.
_BLOCK = 1 << 15


def mix(bits: Tensor) -> Tensor:
    """A one-to-one map on uint64 in which each bit of the input affects each of the output."""
    bits = (bits ^ (bits >> 30)) * _FIRST
    bits = (bits ^ (bits >> 27)) * _SECOND
    return bits ^ (bits >> 31)


def unit(bits: Tensor, dtype: DType) -> Tensor:
    """The leading bits as a float from 0 up to but not including 1."""
    width, carrier = (24, dtypes.int32) if dtype == dtypes.float32 else (53, dtypes.int64)
    leading = elementwise.astype(bits >> (64 - width), carrier)
    return elementwise.astype(leading, dtype) * 2.0**-width


class Generator:
    """A stream of random numbers. Without a seed it takes one from the operating system."""

    def __init__(self, seed: int | None = None) -> None:
        start = int.from_bytes(os.urandom(8)) if seed is None else int(seed) % 2**64
        # The seed and the number of draws. A graph reads and writes it like any other tensor.
        self._state = wrap(np.array([start, 0], np.uint64))

    @variables.setting_up
    def manual_seed(self, seed: Any) -> Generator:
        """Start again, from this seed."""
        key = scalar.to_dim(seed)
        first = creation.number(key % 2**64 if isinstance(key, int) else key, dtypes.uint64)
        self._state._assign(movement.stack([first, creation.number(0, dtypes.uint64)]))
        return self

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return int(self._state[0])

    def get_state(self) -> Tensor:
        """The seed and the number of draws so far, as two uint64."""
        return self._state.clone()

    def set_state(self, state: Any) -> None:
        """Go back to what `get_state` returned."""
        given = creation.as_tensor(state)
        if given.type != self._state.type:
            raise ArgumentError(
                f"A generator's state is uint64[2], not {given.type}. Use get_state()."
            )
        self._state._assign(given)

    def _count(self, turn: Turn | None = None) -> Tensor:
        """The state for one draw."""
        state = self._state.clone()
        self._state._assign(state + creation.constant(np.array([0, 1], np.uint64)))
        return state

    def _draw(self, shape: Shape, convert: Callable[[Tensor], Tensor]) -> Tensor:
        """A tensor of 64 fresh bits an element, each put through an elementwise function."""
        checks.require_sizes(shape)
        # Without a turn, another thread or its graph could be given the same draw.
        state = self._count() if mode.trace else Turn({id(self._state)}).take(self._count)
        stream = mix(mix(state[0] + _STRIDE) + state[1])

        def block(start: int, length: Dim) -> Tensor:
            places = elementwise.astype(creation.iota(length), dtypes.uint64)
            return convert(mix(places * _STRIDE + (stream + (start + 1) * _STRIDE % 2**64)))

        count = sizes.product(shape)
        if mode.trace is None and isinstance(count, int) and count > _BLOCK:
            starts = range(0, count, _BLOCK)
            values = movement.concat([block(at, min(_BLOCK, count - at)) for at in starts])
        else:
            values = block(0, count)
        return movement.reshape_unchecked(values, shape)


default_generator = Generator()
