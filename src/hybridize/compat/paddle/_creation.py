"""Functions that make tensors."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

import hybridize as hz
from hybridize._ops.scalar import to_shape
from hybridize.compat._common import Table, define, defined_in, only
from hybridize.compat.paddle._devices import _placed
from hybridize.compat.paddle._tensor import PRINTING, op


class _Default:
    dtype = "float32"


def set_default_dtype(d: Any) -> None:
    only("set_default_dtype", "d", np.dtype(d).name, "float32", "float64")
    _Default.dtype = np.dtype(d).name


def get_default_dtype() -> Any:
    return _Default.dtype


def _float(dtype: Any) -> Any:
    return _Default.dtype if dtype is None else dtype


def _shape(shape: Any) -> Any:
    """Paddle takes the sizes from a tensor of any dtype."""
    return to_shape(hz.astype(shape, hz.int64) if isinstance(shape, hz.Tensor) else shape)


# Paddle's name and arguments, and the call of ours that they stand for.
_DIRECT: Table = {
    "zeros": lambda shape, dtype=None: hz.zeros(_shape(shape), dtype=_float(dtype)),
    "ones": lambda shape, dtype=None: hz.ones(_shape(shape), dtype=_float(dtype)),
    "full_like": lambda x, fill_value, dtype=None: hz.full_like(x, fill_value, dtype),
    "zeros_like": lambda x, dtype=None: hz.zeros_like(x, dtype),
    "ones_like": lambda x, dtype=None: hz.ones_like(x, dtype),
    "rand": lambda shape, dtype=None: hz.rand(to_shape(shape), dtype=_float(dtype)),
    "randn": lambda shape, dtype=None: hz.randn(to_shape(shape), dtype=_float(dtype)),
    "randperm": lambda n, dtype="int64": hz.randperm(n, dtype=dtype),
    "bernoulli": lambda x, p=None: hz.bernoulli(x if p is None else hz.full_like(x, p)),
    "rand_like": lambda x, dtype=None: hz.rand(x.type.shape, dtype=dtype or x.dtype),
    "randint_like": lambda x, low=0, high=None, dtype=None: hz.astype(
        hz.randint(low, high, x.type.shape), dtype or x.dtype
    ),
    "randn_like": lambda x, dtype=None: hz.randn(x.type.shape, dtype=dtype or x.dtype),
}
define(globals(), _DIRECT, op)
_ALIASES = {"empty": "zeros", "empty_like": "zeros_like", "standard_normal": "randn"}
globals().update({alias: globals()[name] for alias, name in _ALIASES.items()})


@op
def to_tensor(data: Any, dtype: Any = None, place: Any = None, stop_gradient: bool = True) -> Any:
    first = data
    while isinstance(first, list | tuple) and first:
        first = first[0]
    tensor = hz.as_tensor(data, dtype)
    has_own_dtype = isinstance(first, hz.Tensor) or isinstance(data, np.ndarray | np.generic)
    if dtype is None and tensor.dtype.kind == "f" and not has_own_dtype:
        tensor = hz.as_tensor(data, _Default.dtype)
    tensor = _placed(tensor.detach(), place)
    tensor.requires_grad = not stop_gradient and tensor.dtype.kind == "f"
    return tensor


@op
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if isinstance(fill_value, hz.Tensor):
        fill_value = hz.reshape(fill_value, ())
    dtype = "bool" if dtype is None and isinstance(fill_value, bool) else _float(dtype)
    return hz.full(to_shape(shape), fill_value, dtype)


def _number(value: Any) -> Any:
    return hz.reshape(value, ()).item() if isinstance(value, hz.Tensor) else value


@op
def arange(start: Any = 0, end: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    return hz.arange(_number(start), _number(end), _number(step), dtype=dtype)


@op
def linspace(start: Any, stop: Any, num: Any, dtype: Any = None) -> Any:
    return hz.linspace(_number(start), _number(stop), _number(num), dtype=_float(dtype))


@op
def eye(num_rows: Any, num_columns: Any = None, dtype: Any = None) -> Any:
    return hz.eye(num_rows, num_columns, dtype=_float(dtype))


@op
def meshgrid(*args: Any) -> Any:
    return list(
        hz.meshgrid(*(args[0] if isinstance(args[0], list | tuple) else args), indexing="ij")
    )


@op
def uniform(
    shape: Any, dtype: Any = None, min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Any:
    only("uniform", "seed", seed, 0, instead="paddle.seed")
    return hz.random.uniform(min, max, to_shape(shape), dtype=_float(dtype))


@op
def normal(mean: float = 0.0, std: float = 1.0, shape: Any = None) -> Any:
    return hz.normal(mean, std, None if shape is None else to_shape(shape))


@op
def randint(low: Any = 0, high: Any = None, shape: Any = (1,), dtype: Any = None) -> Any:
    return hz.randint(low, high, to_shape(shape), dtype=dtype)


@op
def multinomial(x: hz.Tensor, num_samples: int = 1, replacement: bool = False) -> Any:
    return hz.multinomial(x, num_samples, replacement)


def set_printoptions(
    precision: Any = None,
    threshold: Any = None,
    edgeitems: Any = None,
    sci_mode: Any = None,
    linewidth: Any = None,
) -> None:
    given = {"precision": precision, "threshold": threshold, "edgeitems": edgeitems}
    given |= {"max_line_width": linewidth, "suppress_small": sci_mode is False or None}
    PRINTING.update({key: value for key, value in given.items() if value is not None})


@dataclasses.dataclass
class finfo:
    dtype: Any

    def __post_init__(self) -> None:
        limits = hz.finfo(self.dtype)
        vars(self).update(limits._asdict(), tiny=limits.tiny)
        self.resolution = float(np.finfo(self.dtype).resolution)


def seed(seed: Any) -> Any:
    return hz.manual_seed(seed)


__all__ = defined_in(globals())
