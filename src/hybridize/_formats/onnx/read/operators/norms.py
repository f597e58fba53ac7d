"""Normalisations."""

from __future__ import annotations

from hybridize._formats.onnx.read import protos
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._formats.operators import normalizing
from hybridize._formats.operators.table import choose
from hybridize._ir import DType, dtypes
from hybridize._ops import Tensor, checks, creation, dispatch, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.mode import no_grad
from hybridize._ops.normalization import BatchNorm, BatchNormTraining, LayerNorm
from hybridize.nn import functional as F
from hybridize.nn._functional.normalization import moments, normalize_instances


@converts("BatchNormalization", name="batch_norm")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
    site: Site,
) -> list[Tensor]:
    choose("spatial", spatial, [1])
    choose("the number of outputs", sum(site.wanted), ((1, 2, 3) if training_mode else (1,)))
    running = (running_mean, running_variance)
    weights = [e.astype(vector, x.dtype) for vector in (scale, bias)]
    if not (training_mode or site.training):
        statistics = [e.astype(vector, x.dtype) for vector in running]
        return [dispatch.apply(BatchNorm(epsilon), x, *statistics, *weights)]
    result, *batch = dispatch.apply_all(BatchNormTraining(epsilon), (x, *weights))
    blended = [
        old * momentum + e.astype(new, old.dtype) * (1 - momentum)
        for old, new in zip(running, batch, strict=True)
    ]
    with no_grad():
        for old, new in zip(running, blended, strict=True):
            if site.training and old in site.statistics:
                old._assign(new)
    return [result, *blended]


def _working_dtype(x: Tensor, stash_type: int) -> DType:
    """Statistics are taken at least as precisely as the node asks."""
    return dtypes.promote(x.dtype, protos.to_dtype(stash_type))


@converts("LayerNormalization", name="layer_norm")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    site: Site,
) -> list[Tensor]:
    axis = checks.normal_axis(axis, x.ndim)
    wide = e.astype(x, _working_dtype(x, stash_type))
    bias = creation.full_like(scale, 0) if bias is None else bias
    if wide is x and scale.type.shape == bias.type.shape and _fits(scale, x, axis):
        result = dispatch.apply(LayerNorm(epsilon), x, scale, bias)
    else:
        result = (
            e.astype(F.layer_norm(wide, wide.shape[axis:], eps=epsilon), x.dtype) * scale + bias
        )
    if not (site.wants(1) or site.wants(2)):
        return [result]
    centre, variance = moments(wide, tuple(range(axis, x.ndim)))
    inverse = 1 / e.sqrt(variance + epsilon)
    return [result, *(e.astype(t, protos.to_dtype(stash_type)) for t in (centre, inverse))]


def _fits(scale: Tensor, x: Tensor, axis: int) -> bool:
    """Whether the scale covers the normalised axes without broadcasting."""
    own, trailing = scale.type.shape, x.type.shape[axis:]
    pairs = zip(own, trailing, strict=False)
    return len(own) == len(trailing) and all(
        a == b or isinstance(a, int) and a > 1 for a, b in pairs
    )


@converts("InstanceNormalization", name="instance_norm")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return normalize_instances(x, scale, bias, epsilon)


@converts("GroupNormalization", name="group_norm")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    site: Site,
) -> Tensor:
    wide, scale, bias = (e.astype(t, _working_dtype(x, stash_type)) for t in (x, scale, bias))
    # Before opset 21, there is one scale and bias for each group.
    normalize = normalizing.group_norm if site.version < 21 else F.group_norm
    return e.astype(normalize(wide, num_groups, scale, bias, epsilon), x.dtype)


@converts("LpNormalization", name="normalize")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    choose("p", p, (1, 2))
    total = reductions.sum(abs(x) if p == 1 else x * x, axis, keepdims=True)
    safe = e.where(total == 0, 1, total)
    return e.where(total == 0, 0, x / (safe if p == 1 else e.sqrt(safe)))


@converts("LRN", name="local_response_norm")
def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    return normalizing.local_response_norm(x, size, alpha / size, beta, bias)
