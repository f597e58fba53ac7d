"""Small functions that between them use every op, each with inputs that include the hard values."""

import itertools

import numpy as np

from hybridize._formats.making.from_function import build_model
from hybridize._formats.model import Port
from hybridize._ir import Symbol, dtypes
from hybridize._ops import (
    activations,
    checks,
    control,
    convolution,
    creation,
    gathering,
    movement,
    normalization,
    pooling,
    reductions,
    scalar,
)
from hybridize._ops.attention import Attention
from hybridize._ops.dispatch import apply, apply_all
from hybridize._ops.elementwise import Cast, Elementwise, where
from hybridize._ops.elementwise_table import TABLE
from hybridize._ops.lists import RaggedList
from hybridize._ops.narrow import BITS, Dequantize
from hybridize._ops.quantizing import quantize

RNG = np.random.default_rng(0)
CASES = {}


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def model_of(function, example, fixed=()):
    """The model of a function, with every size free but those of the inputs in `fixed`."""
    ports = [
        Port(f"x{i}", x.dtype, x.shape if i in fixed else tuple(Symbol() for _ in x.shape))
        for i, x in enumerate(example)
    ]
    model = build_model(lambda xs, _: function(*xs.values()), ports, [], {}, source="test")
    entry = model.entries["forward"]
    entry.output_names = [f"y{i}" for i in range(len(entry.inference.output_types))]
    return model


def case(*inputs, fixed=(), name=None):
    def register(function):
        CASES[name or function.__name__] = (function, inputs, fixed)

    return register


def hard_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        values = [0, -0.0, 1e-7, -0.3, 0.5, 1, -1, 2.5, -7, 30, 1e20, np.inf, -np.inf, np.nan]
        return np.array(values, dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 63, 100, limits.max, limits.max - 1, limits.max // 2 + 1]
    return np.array(values + [-1, -2, -7, limits.min] * (dtype.kind == "i"), dtype)


# ONNX Runtime has these in single precision only.
SINGLE = {"tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh", "atanh", "erf"}


def add_dtype(dtype):
    values = hard_values(dtype)
    pairs = tuple(
        np.array(side, dtype) for side in zip(*itertools.product(values, values), strict=True)
    )

    @case(pairs, name=f"elementwise_{dtype}")
    def _(x, y):
        rows = [(k, row) for k, row in TABLE.items() if dtype.kind in row.kinds]
        rows = [(k, row) for k, row in rows if dtype != dtypes.float64 or k not in SINGLE]
        results = [apply(Elementwise(k), *(x, y)[: len(row.derivatives)]) for k, row in rows]
        return [*results, where(x < y, x, y), *(apply(Cast(to), x) for to in dtypes.ALL)]

    square = RNG.choice(values[:10], (3, 9))

    @case([square], [np.tile(values, (2, 2))], name=f"ordering_{dtype}")
    def _(x):
        found = [apply(reductions.Reduce(k, a), x) for k in ("max", "min") for a in [(1,), (0, 1)]]
        found += [apply(reductions.ArgReduce(k, a), x) for k in ("max", "min") for a in (0, 1)]
        return found + [apply(reductions.ArgSort(down), x) for down in (False, True)]

    small = RNG.integers(0, 4, (4, 5)).astype(dtype)

    @case([small], [small[:1, :1]], [small[:0]], [small[:, :0]], name=f"folding_{dtype}")
    def _(x):
        kinds = ("max", "min") + ("sum", "prod") * (dtype.kind != "b")
        found = [apply(reductions.Reduce(k, a), x) for k in kinds for a in [(), (0,), (0, 1)]]
        found += [movement.pad(x, (1, 0), (2, 1), 1), movement.flip(x, [0, 1])]
        if dtype.kind != "b":
            found += [apply(reductions.Cumulative(k, a), x) for k in kinds[2:] for a in (0, 1)]
            found += [x @ movement.transpose(x, (1, 0))]
        return found


for each in dtypes.ALL:
    add_dtype(each)


@case([normal(5, 7)], [normal(1, 1)], [normal(0, 3)], [normal(2, 0)])
def windows(x):
    keys = [
        np.s_[::2],
        np.s_[::-1, 1:],
        np.s_[3:1],
        np.s_[-2::-2, ::-3],
        np.s_[1:3:-1],
        np.s_[:, 2:],
    ]
    results = [x[key] for key in keys]
    for key in keys:
        y = x.clone()
        y[key] = -x[key]
        results.append(y)
    return results


@case(
    [normal(2, 5, 3), np.array([[4, 0], [0, 1]])],
    [normal(1, 1, 1), np.array([[0]])],
    [normal(2, 3, 2), np.zeros((0, 2), np.int64)],
)
def gathers(x, indices):
    taken = apply(gathering.Take(1), x, indices)
    order = movement.reshape(creation.iota(taken.type.size), taken.type.shape)
    updates = apply(Cast(x.dtype), order)
    scattered = [apply(gathering.Scatter(1, add), x, indices, updates) for add in (False, True)]
    return [taken, *scattered, gathering.flat_nonzero(x > 0), x[0], x[x > 0]]


@case([normal(3, 1), normal(1, 4), np.array(-7)], [normal(2, 2), normal(2, 1), np.array(5)])
def size_arithmetic(x, y, n):
    size, (rows, columns) = scalar.as_size(n), (x + y).type.shape
    dims = [size // 2, size // -3, size % rows, rows * columns - size, rows // size, 7 // size]
    return [*map(creation.size_value, dims), creation.iota(scalar.as_size(n, signed=False))]


GEOMETRIES = [
    ((1, 1), (0, 0, 0, 0), (1, 1), 1),
    ((2, 3), (1, 0, 2, 1), (1, 2), 2),
    ((2, 1), (-1, 3, 0, -1), (2, 1), 1),
]


def add_geometry(index, geometry):
    weight = normal(6, 4 // geometry[3], 3, 2)
    images = [[normal(2, 4, 9, 8), weight], [normal(1, 4, 12, 11), weight]]

    @case(*images, fixed=[1], name=f"convolution_{index}")
    def _(x, w):
        y = apply(convolution.Conv2d(*geometry), x, w)
        x = movement.reshape(x, x.type.shape)
        back = apply(convolution.ConvTranspose2d(*geometry, x.type.shape[2:]), y, w)
        return [y, back, apply(convolution.ConvWeightGrad(*geometry, (3, 2)), x, y)]

    @case(images[0], fixed=[0, 1], name=f"fixed_transposed_convolution_{index}")
    def _(x, w):
        y = apply(convolution.Conv2d(*geometry), x, w)
        return [apply(convolution.ConvTranspose2d(*geometry, x.type.shape[2:]), y, w)]

    @case(*(image[:1] for image in images), name=f"pooling_{index}")
    def _(x):
        results = []
        for kind in ("max", "sum"):
            y = apply(pooling.Pool2d(kind, (3, 4), *geometry[:3]), x)
            results += [y, apply(pooling.PoolGrad(kind, (3, 4), *geometry[:3]), x, y, y)]
        return results


for pair in enumerate(GEOMETRIES):
    add_geometry(*pair)


@case(*([normal(n, 3, 3).astype(d), normal(3).astype(d)] for n in (4, 1) for d in ["f4"]))
def layers(x, v):
    return [
        apply(activations.Softmax(1), x),
        apply(activations.LogSoftmax(0), x),
        apply(activations.Gelu(), x),
        apply(activations.Gelu(True), x),
        apply(normalization.BatchNorm(0.1), x, v, v * v, -v, v + 1),
        apply(normalization.LayerNorm(0.1), x, v, -v),
        *apply_all(normalization.BatchNormTraining(), [x, v, -v]),
        *apply_all(normalization.BatchNormGrad(), [x, x * x, v, v * v, -v]),
    ]


@case([normal(2, 3, 4), np.array([[0, 0, -np.inf], [-np.inf] * 3, [1, 2, 3]], np.float32)])
def attention(x, mask):
    operands = [x, -x, x * x, creation.number(0.5, x.dtype)]
    ops = [Attention(), Attention(causal=True)]
    return [apply(op, *operands, *extra) for op in ops for extra in ([], [mask])]


def _narrow_case(format):
    def dequantized(stored):
        return [apply(Dequantize(format, (5, 70)), stored)]

    case([quantize(normal(5, 70), format)], fixed=[0], name=f"weights of {BITS[format]} bits")(
        dequantized
    )


for _format in ("float16", "int8", "int4"):
    _narrow_case(_format)


@case([normal(3), np.array(4)], [normal(2), np.array(0)], [-np.ones(1, "f4"), np.array(1)])
def growing(x, n):
    def trip(i, state):
        item = control.branch(i % 2 == 0, lambda: [x], lambda: [x[1:]])[0]
        checks.check(i < 5, ValueError, "Too many trips: {}.", i)
        return True, list(RaggedList(*state).append(item))

    trips, state = control.loop(trip, list(RaggedList.empty(x.dtype, 1)), limit=n)
    return [trips, *state, x, x]
