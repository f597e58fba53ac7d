"""Operators that draw random numbers. They use our generator, so a `seed` cannot be honoured."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import TensorProto

from hybridize import random
from hybridize._errors import UnsupportedError
from hybridize._formats.onnx.read import known, protos
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._ir import DType, dtypes
from hybridize._ops import Tensor, creation, movement
from hybridize._ops import elementwise as e


@converts("Dropout")
def dropout(
    x: Tensor,
    given: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
    site: Site,
) -> list[Tensor]:
    active = site.training or (
        training_mode is not None and known.number(training_mode, "training_mode")
    )
    rate = known.number(given, "ratio") if active and given is not None else ratio
    mask_dtype = dtypes.bool_ if site.version >= 10 else x.dtype
    if not active or rate == 0:
        return [x, creation.full(x.type.shape, 1, mask_dtype)]
    if seed is not None and not site.training:
        raise UnsupportedError("The attribute seed is not implemented. Use hz.manual_seed.")
    kept = random.uniform(0.0, 1.0, x.type.shape) >= rate
    return [e.where(kept, x * (1 / (1 - rate) if rate < 1 else 0.0), 0), e.astype(kept, mask_dtype)]


def _dtype(code: int | None, like: Tensor) -> DType:
    return like.dtype if code is None else protos.to_dtype(code)


@converts("RandomUniform", name="uniform")
def random_uniform(
    *, shape: Sequence[int], dtype: int = TensorProto.FLOAT, low: float = 0.0, high: float = 1.0
) -> Tensor:
    return random.uniform(low, high, tuple(shape), dtype=protos.to_dtype(dtype))


@converts("RandomUniformLike", name="uniform")
def random_uniform_like(
    x: Tensor, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0
) -> Tensor:
    return random.uniform(low, high, x.type.shape, dtype=_dtype(dtype, x))


@converts("RandomNormal", name="normal")
def random_normal(
    *, shape: Sequence[int], dtype: int = TensorProto.FLOAT, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return random.normal(mean, scale, tuple(shape), dtype=protos.to_dtype(dtype))


@converts("RandomNormalLike", name="normal")
def random_normal_like(
    x: Tensor, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0
) -> Tensor:
    return random.normal(mean, scale, x.type.shape, dtype=_dtype(dtype, x))


@converts("Bernoulli")
def bernoulli(p: Tensor, *, dtype: int | None = None) -> Tensor:
    return e.astype(random.uniform(0.0, 1.0, p.type.shape, dtype=p.dtype) < p, _dtype(dtype, p))


@converts("Multinomial")
def multinomial(logits: Tensor, *, dtype: int = TensorProto.INT32, sample_size: int = 1) -> Tensor:
    batch, classes = logits.type.shape
    copies = movement.broadcast_to(movement.expand_dims(logits, 1), (batch, sample_size, classes))
    return e.astype(random.categorical(copies), protos.to_dtype(dtype))
