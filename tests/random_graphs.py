"""Seeded random graphs, compared with their NumPy evaluation.

`python tests/random_graphs.py FIRST END [cuda:0]` runs a range of seeds, taking turns among the
instruction sets and thread counts. Every op used is exact on the small integers drawn, or smooth, so
rounding cannot flip a comparison.
"""

import os
import random
import sys

import numpy as np

import hybridize as hz
from hybridize._compiler.options import Options
from hybridize._cpu.target import supported_names
from hybridize._ir import Symbol, TensorType
from hybridize._ops import control, dispatch, movement, reductions
from hybridize._ops.convolution import Conv2d
from hybridize._ops.devices import moved_array
from hybridize._ops.pooling import Pool2d
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._ops.verifier import verify
from hybridize._runtime.executable import Executable

DTYPES = ["float32"] * 5 + ["float64", "int64", "int32", "int8"]
SIZES = [0, 1, 1, 2, 3, 3, 4, 5, 7, 8, 13, 16, 17, 33]
LONGEST = 1024  # of a product's axes


def bounded(x):
    return hz.clip(x, -9, 9)


class Generator:
    def __init__(self, seed):
        self.random, self.arrays = random.Random(seed), np.random.default_rng(seed)
        self.short_sizes = set(range(LONGEST))

    def draw(self, shape, dtype):
        return self.arrays.integers(-3, 4, shape).astype(dtype)

    def partner(self, x, pool):
        """A tensor that broadcasts to the shape of `x`."""
        fits = [y for y in pool if y.ndim == x.ndim]
        fits = [
            y
            for y in fits
            if all(b in (1, a) for a, b in zip(x.type.shape, y.type.shape, strict=True))
        ]
        return hz.astype(self.random.choice(fits or [x]), x.dtype)

    def key(self, x):
        ends, steps = [None, None, 0, 1, 2, -1, -3], [1, 1, 1, 2, -1]
        pick = self.random.choice
        return tuple(
            slice(pick(ends), pick(ends), pick(steps)) if pick([0, 1]) else slice(None)
            for _ in x.shape
        )

    def pointwise(self, x, pool, depth):
        y = self.partner(x, pool)
        choices = [
            lambda: x + y,
            lambda: x * y - 1,
            lambda: hz.where(x > y, x, -y),
            lambda: hz.maximum(x, y),
            lambda: hz.relu(x) + hz.abs(y),
            lambda: hz.astype(x, self.random.choice(DTYPES)),
            lambda: x + hz.astype(hz.arange(x.shape[-1]) % 3, x.dtype) if x.ndim else x,
        ]
        return bounded(self.random.choice(choices)())

    def move(self, x, pool, depth):
        axis, shape = self.random.randrange(max(x.ndim, 1)), x.type.shape
        if not x.ndim:
            return hz.broadcast_to(x, (3,))
        choices = [
            lambda: hz.permute_dims(x, self.random.sample(range(x.ndim), x.ndim)),
            lambda: x[self.key(x)],
            lambda: movement.reshape_unchecked(
                x, (*shape[:axis], np.prod(shape[axis:], dtype=object))
            ),
            lambda: hz.stack([x, -x], axis=axis) if x.ndim < 4 else x,
            lambda: hz.concat([x, x + 1], axis=axis),
            lambda: movement.pad(x, [1] + [0] * (x.ndim - 1), [0] * (x.ndim - 1) + [2], 1),
            lambda: hz.take(x, hz.arange(x.shape[axis]) // 2, axis=axis),
            lambda: hz.sort(x, axis=axis),
            lambda: x[x > 0],
        ]
        return self.random.choice(choices)()

    def assign(self, x, pool, depth):
        y, key = x + 0, self.key(x)
        y[key] = self.random.choice([lambda: 2, lambda: -y[key], lambda: hz.flip(y[key])])()
        return y

    def reduce(self, x, pool, depth):
        axes = tuple(axis for axis in range(x.ndim) if self.random.random() < 0.5)
        axes = (x.ndim - 1,) if x.ndim and self.random.random() < 0.3 else axes
        folded = dispatch.apply(
            reductions.Reduce(self.random.choice(["sum", "max", "min"]), axes), x
        )
        return bounded(folded if self.random.random() < 0.7 else hz.squeeze(folded, axes))

    def multiply(self, x, pool, depth):
        if x.ndim < 2:
            return x
        if self.random.random() < 0.15:  # wide enough for its zeros to be skipped
            depth, columns = self.random.choice([(32, 64), (64, 96), (96, 128)])
            wide = hz.astype(x, "float32")[..., None] - hz.tensor(self.draw((depth,), "float32"))
            weight = hz.tensor(self.draw((depth, columns), "float32"))
            return bounded((hz.relu(wide) @ weight).sum(axis=-1) % 7)
        y = hz.broadcast_to(self.partner(x, pool), x.shape)
        # A flattened axis can be so long that NumPy would take hours over its cube.
        if not self.short_sizes.issuperset(x.type.shape[-2:]):
            x, y = x[..., :LONGEST, :LONGEST], y[..., :LONGEST, :LONGEST]
        return self.summarized(x @ y.mT if self.random.random() < 0.5 else x.mT @ y, x.ndim - 1)

    def summarized(self, x, kept):
        """At times with a reduction of each column, which joins the kernel before it."""
        x = bounded(x)
        if self.random.random() < 0.7:
            return x
        axes = tuple(axis for axis in range(x.ndim) if axis != kept)
        reduce = reductions.Reduce(self.random.choice(["sum", "max"]), axes)
        return bounded(x - dispatch.apply(reduce, x * x) % 5)

    def window(self, x, pool, depth):
        if x.ndim != 4 or not isinstance(x.shape[1], int) or not x.shape[1]:
            return x
        x, pick = hz.astype(x, "float32"), self.random.choice
        kernel, stride = (pick([1, 2, 3]), pick([1, 3])), (pick([1, 2]), pick([1, 1, 3]))
        padding = (1, 1, 2, 2) if pick([0, 1]) else (kernel[0], kernel[1], 0, 0)
        if pick([0, 1]):
            return self.summarized(
                dispatch.apply(Pool2d(pick(["max", "sum"]), kernel, stride, padding), x), 1
            )
        groups = pick([1, 1, x.shape[1]])
        weight = self.draw(
            (
                groups * pick([1, 2, 5] if groups > 1 else [1, 2, 5, 16, 37]),
                x.shape[1] // groups,
                *kernel,
            ),
            "float32",
        )
        return self.summarized(
            dispatch.apply(Conv2d(stride, padding, (1, 1), groups), x, hz.tensor(weight)), 1
        )

    def like(self, x, pool, depth):
        """A tensor of the type of `x`, from some further ops."""
        inner = self.grow([*pool, x], 2, depth + 1)
        y = self.random.choice([self.pointwise, self.assign])(x, inner, depth)
        return bounded(hz.astype(y, x.dtype) + hz.astype(hz.sum(inner[-1] > 0) % 2, x.dtype))

    def branch(self, x, pool, depth):
        arms = [lambda: [self.like(x, pool, depth)], lambda: [x[self.key(x)] if depth else x]]
        return control.branch(hz.sum(x > 0) % 2 == 0, *self.random.sample(arms, 2))[0]

    def loop(self, x, pool, depth):
        states = self.random.getstate(), self.arrays.bit_generator.state

        def body(_, state):
            self.random.setstate(states[0])  # the body may be traced more than once
            self.arrays.bit_generator.state = states[1]
            return True, [self.like(state[0], pool, depth), hz.concat([state[1], state[0][None]])]

        _, (last, history) = control.loop(body, [x, x[None]], limit=hz.sum(x > 1) % 4)
        return last if x.ndim > 3 or self.random.random() < 0.5 else history

    def grow(self, pool, count, depth=0):
        kinds = [self.pointwise] * 4 + [self.move] * 3 + [self.assign, self.reduce, self.multiply]
        kinds += [self.window] * 2 + [self.branch, self.loop] * (depth < 2)
        for _ in range(count):
            x = self.random.choice(pool[-3:])
            pool = [*pool, self.random.choice(kinds)(x, pool, depth)]
        return pool


def case(seed):
    generator = Generator(seed)
    pick = generator.random
    rank, dtype = pick.randint(0, 4), pick.choice(DTYPES)
    shape = [pick.choice(SIZES[: 9 if rank > 3 else None]) for _ in range(rank)]
    if rank == 2 and pick.random() < 0.3:  # large enough to be shared among threads
        shape = [pick.randint(100, 400), pick.randint(100, 400)]
    shapes = [[1 if pick.random() < 0.3 else size for size in shape], shape]
    arrays = [generator.draw(shape, dtype) for shape in shapes]
    free = [Symbol() if pick.random() < 0.6 else size for size in shape]
    generator.short_sizes.update(free)
    dims = [
        [d if size == full else 1 for d, size, full in zip(free, s, shape, strict=True)]
        for s in shapes
    ]

    def function(*inputs):
        pool = generator.grow(list(inputs), pick.randint(2, 8))
        last = hz.astype(pool[-1], "float32")
        return [pool[-1], pick.choice(pool), hz.tanh(last * 0.25) * hz.exp(-hz.abs(last))]

    types = [TensorType(array.dtype, tuple(d)) for array, d in zip(arrays, dims, strict=True)]
    return trace_function(function, types), arrays


def check(seed, device="cpu"):
    graph, arrays = case(seed)
    hz.set_num_threads([1, 2, 3][seed % 3])
    options = Options(after_pass=lambda _, graph: verify(graph))
    executable = Executable(graph, [0] if seed % 2 else [], options=options)
    results = executable([moved_array(array, device) for array in arrays])
    for got, expected in zip(results, evaluate_graph(graph, arrays), strict=True):
        assert (got.dtype, got.shape, got.device) == (expected.dtype, expected.shape, device)
        np.testing.assert_allclose(got, expected, rtol=1e-5, err_msg=f"seed {seed}")


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        os.environ["HYBRIDIZE_CPU"] = supported_names()[seed // 3 % len(supported_names())]
        try:
            check(seed, *sys.argv[3:])
        except Exception as error:
            print(f"seed {seed}: {error!r:.300}", flush=True)
    print("done")
