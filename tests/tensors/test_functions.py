"""The functions against NumPy's, imperatively and in graphs with free sizes."""

import numpy as np
import pytest
from tensors.modes import check_every_mode, runners

import hybridize as hz

# Each takes the namespace, floats of shape (m, n) and integers of that shape from 0 to 3.
ANY_SIZE = {
    "arange": lambda xp, x, i: xp.arange(1, x.shape[0] * 3, 2),
    "arange down": lambda xp, x, i: xp.arange(x.shape[1], -2, -3),
    "arange floats": lambda xp, x, i: xp.arange(0.5, x.shape[1], 0.75, dtype=xp.float64),
    "linspace": lambda xp, x, i: xp.linspace(-1, 2, x.shape[1], dtype=xp.float64),
    "open linspace": lambda xp, x, i: xp.linspace(0, 1, x.shape[0], endpoint=False, dtype=x.dtype),
    "eye": lambda xp, x, i: xp.eye(x.shape[0], x.shape[1], k=1, dtype=xp.int8),
    "full": lambda xp, x, i: (xp.full(x.shape, x.shape[0]), xp.ones_like(i), xp.full_like(x, 2)),
    "triangles": lambda xp, x, i: (xp.tril(x, k=-1), xp.triu(i), xp.tril(i > 1)),
    "meshgrid": lambda xp, x, i: xp.meshgrid(xp.sum(x, axis=0), xp.sum(x, axis=1), indexing="xy"),
    "tests": lambda xp, x, i: (xp.isnan(xp.log(x)), xp.isinf(x / i), xp.isfinite(x / i)),
    "logic": lambda xp, x, i: xp.logical_xor(xp.logical_not(i), xp.logical_or(x > 0, i == 2)),
    "clip": lambda xp, x, i: (xp.clip(x, -0.5, 0.5), xp.clip(i, min=1), xp.clip(x, max=-x)),
    "logaddexp": lambda xp, x, i: xp.logaddexp(x * 1000, xp.log(i * x * x)),
    "nan_to_num": lambda xp, x, i: xp.nan_to_num(xp.sqrt(x) / i),
    "isclose": lambda xp, x, i: xp.isclose(x, xp.round(x, 1), atol=0.02),
    "integer division": lambda xp, x, i: ((i - 2) // (i + 1), (i - 2) % 3, i << i, i**i),
    "axes": lambda xp, x, i: xp.moveaxis(xp.expand_dims(x, axis=(0, 2)), (0, 1), (3, 2)),
    "squeeze": lambda xp, x, i: xp.squeeze(xp.sum(x, axis=0, keepdims=True), axis=0),
    "flip": lambda xp, x, i: (xp.flip(x), xp.flip(x, axis=-1), x.T, x.mT),
    "broadcast": lambda xp, x, i: xp.broadcast_arrays(x[:, None], i),
    "concat": lambda xp, x, i: (xp.concat([x, x * 2], axis=1), xp.concat([i, i.T], axis=None)),
    "stack": lambda xp, x, i: xp.stack([x, -x], axis=-1),
    "split": lambda xp, x, i: (
        *xp.split(x, [1, 3], axis=1),
        *xp.split(xp.tile(x, (3, 1)), 3, axis=0),
    ),
    "tile": lambda xp, x, i: xp.tile(x, (2, 1, x.shape[0])),
    "repeat": lambda xp, x, i: (xp.repeat(x, 2), xp.repeat(x, xp.sum(i, axis=0), axis=1)),
    "roll": lambda xp, x, i: (xp.roll(x, 5), xp.roll(x, (-1, x.shape[0]), axis=(0, 1))),
    "pad": lambda xp, x, i: (xp.pad(x, ((1, 0), (2, 3)), constant_values=7), xp.pad(i, 1)),
    "nonzero": lambda xp, x, i: (*xp.where(i), xp.argwhere(x[None] > 0)),
    "bincount": lambda xp, x, i: xp.bincount(xp.reshape(i, (x.size,)), minlength=2),
    "sums": lambda xp, x, i: (xp.sum(i > 0), xp.prod(x, axis=0), xp.count_nonzero(i, axis=1)),
    "truth": lambda xp, x, i: (xp.any(i, axis=0), xp.all(i, axis=1, keepdims=True)),
    "running": lambda xp, x, i: (xp.cumsum(x), xp.cumulative_prod(i, axis=1, include_initial=True)),
    "diff": lambda xp, x, i: (xp.diff(x, n=2), xp.diff(i, axis=0, prepend=1, append=i)),
    "sort": lambda xp, x, i: (xp.sort(xp.log(x), axis=0), xp.argsort(i, stable=True)),
    "unique": lambda xp, x, i: xp.unique_all(i),
    "search": lambda xp, x, i: xp.searchsorted(xp.sort(xp.sum(i, axis=0), axis=0), i * 2),
    "search right": lambda xp, x, i: xp.searchsorted(xp.sort(i.flatten(), axis=0), i, side="right"),
    "products": lambda xp, x, i: (x @ x.T, xp.vecdot(x, x), xp.tensordot(x, x, axes=(0, 0))),
    "dot": lambda xp, x, i: (xp.dot(x, xp.stack([x.T, x.T])), xp.outer(x, x)),
    "diagonals": lambda xp, x, i: (xp.linalg.diagonal(x, offset=1), xp.linalg.trace(i, offset=-1)),
    "diag": lambda xp, x, i: (xp.diag(xp.sum(x, axis=0), -1), xp.diag(x)),
    "matrix_power": lambda xp, x, i: [xp.linalg.matrix_power(i @ i.T, n) for n in (0, 1, 5)],
    "einsum": lambda xp, x, i: (
        xp.einsum("ij,kj", x, x),
        xp.einsum("ij,ij,kj->ki", x, x, x),
        xp.einsum("ii->i", x @ x.T),
        xp.einsum("...j,...j->...", x[:, None], x),
        xp.einsum("ij,kl->lj", x, x),
        xp.einsum("iji", x[:, :, None] * x.T),
    ),
}
NOT_EMPTY = {
    "extremes": lambda xp, x, i: (xp.max(x, axis=0), xp.min(i), xp.argmax(i), xp.argmin(i, axis=1)),
    "moments": lambda xp, x, i: (
        xp.mean(x, axis=1),
        xp.var(x, correction=0),
        xp.std(x, axis=0, correction=0.5),
    ),
    "take": lambda xp, x, i: xp.take(x, i % x.shape[1] - 1, axis=1),
    "take along": lambda xp, x, i: xp.take_along_axis(x, i[:1] % x.shape[1], axis=1),
    "pad modes": lambda xp, x, i: [
        xp.pad(x, ((1, 5), (4, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")
    ],
    "norms": lambda xp, x, i: [
        *(xp.linalg.vector_norm(x, axis=1, ord=p) for p in (0, 1, 2, 3, -1, np.inf, -np.inf)),
        *(xp.linalg.norm(x, ord=p, keepdims=True) for p in (None, "fro", 1, -np.inf)),
    ],
    "cross": lambda xp, x, i: xp.linalg.cross(xp.stack([x, x * x, -x], -1), xp.stack([x] * 3, -1)),
}
CASES = [
    *((name, shape) for name in ANY_SIZE for shape in [(3, 5), (1, 1), (0, 2), (2, 0)]),
    *((name, shape) for name in NOT_EMPTY for shape in [(3, 4), (1, 1)]),
]


@pytest.mark.parametrize(("name", "shape"), CASES)
def test_against_numpy(name, shape):
    function, rng = (ANY_SIZE | NOT_EMPTY)[name], np.random.default_rng(1)
    arrays = [rng.normal(size=shape), rng.integers(0, 4, shape)]
    with np.errstate(all="ignore"):
        expected = function(np, *arrays)
    check_every_mode(lambda *tensors: function(hz, *tensors), arrays, expected)


# Each takes floats of shape (2, 3).
MISTAKES = [
    (lambda x: x + x.T, ValueError, "cannot broadcast"),
    (lambda x: x @ x, ValueError, r"\(2, 3\) and \(2, 3\)"),
    (lambda x: x.reshape(4, -1), ValueError, "cannot be reshaped"),
    (lambda x: x.sum(axis=2), IndexError, "Axis 2 is out of range"),
    (lambda x: x[2], IndexError, "Index 2 is out of range"),
    (lambda x: x[:, [0, -4]], IndexError, "Index -4 is out of range"),
    (lambda x: x[x], IndexError, "must be integers"),
    (lambda x: x[:0].max(), ValueError, "no elements"),
    (lambda x: x.long() // x.long(), ZeroDivisionError, "divided by zero"),
    (lambda x: x & x, TypeError, "not defined"),
    (lambda x: hz.concat([x, x.T]), ValueError, "cannot be joined"),
    (lambda x: hz.one_hot(x.long(), 5), IndexError, "label 5"),
    (lambda x: hz.gather(x, 1, x.long()), IndexError, "Index 5"),
    (lambda x: hz.topk(x, 4), ValueError, "4 of 3"),
    (lambda x: hz.split(x, 2, axis=1), ValueError, "equal pieces"),
    (lambda x: hz.repeat(x, [1, -1], axis=0), ValueError, "negative"),
    (lambda x: hz.pad(x, (1, 1, 2, 2)), ValueError, "nn.functional.pad"),
    (lambda x: hz.einsum("ij,jk", x, x), ValueError, "for 'j'"),
    (lambda x: hz.einsum("ij->k", x), ValueError, "letter"),
    (lambda x: x.to("mps"), NotImplementedError, "no device 'mps'"),
]


@pytest.mark.parametrize(("function", "kind", "message"), MISTAKES)
def test_mistakes_are_explained(function, kind, message):
    for run in runners(function, [np.arange(6.0).reshape(2, 3)]):
        with pytest.raises(kind, match=message) as caught:
            run()
        assert isinstance(caught.value, hz.HybridizeError)
        assert caught.value.location.file == __file__
