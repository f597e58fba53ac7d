"""Losses over classes, which lie on axis 1, or on axis 0 of a single sample."""

from __future__ import annotations

from typing import Any

from hybridize._errors import DTypeError, ShapeError
from hybridize._ir import dtypes
from hybridize._ops import checks, creation, dispatch, gathering, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.tensor import Tensor
from hybridize.nn._functional.activations import log_softmax
from hybridize.nn._functional.arguments import is_exactly, require_probability
from hybridize.nn._functional.losses import reduced


def _classes_last(name: str, x: Tensor, weight: Any) -> tuple[Tensor, Tensor | None]:
    shape = x.type.shape
    checks.require_floats(name, x.type)
    if not shape:
        raise ShapeError(f"{name} needs an input of shape (batch, classes, ...), not a scalar.")
    x = movement.move_axis(x, min(1, x.ndim - 1), -1)
    if weight is None:
        return x, None
    weight = creation.as_tensor(weight, x.dtype)
    message = f"{name} got an input of shape {{}} and weights of shape {{}}. Give one for a class."
    given = weight.type.shape
    checks.require_same_shape(given, x.type.shape[-1:], message, shape, given)
    return x, weight


def _label_loss(
    name: str,
    scores: Tensor,
    target: Any,
    weight: Any,
    ignored: int,
    reduction: str,
    smoothing: Any,
) -> Tensor:
    """The loss of log-probabilities against class indices."""
    x, weight = _classes_last(name, scores, weight)
    labels = creation.as_tensor(target)
    (*batch, classes) = x.type.shape
    message = (
        f"{name} got an input of shape {{}} and a target of shape {{}}. The input is "
        "(batch, classes, ...), so the target needs one class index for each of {}."
    )
    details = scores.type.shape, labels.type.shape, tuple(batch)
    checks.require_same_shape(labels.type.shape, tuple(batch), message, *details)
    if labels.dtype.kind not in "iu":
        raise DTypeError(f"{name} needs integer labels, not {labels.dtype}. Convert with astype.")
    labels = e.astype(labels, dtypes.int64)
    counted = labels != ignored
    message = "Label {} is out of range for {} classes. Labels count from 0."
    labels = e.where(counted, labels, 0)
    labels = gathering.valid_indices(labels, classes, wraps=False, message=message)
    rows = movement.reshape_unchecked(creation.iota(labels.type.size), batch)
    flat = movement.reshape_unchecked(x, (x.type.size,))
    losses = -dispatch.apply(gathering.Take(0), flat, e.multiply(rows, classes) + labels)
    shares = e.astype(counted, x.dtype)
    if weight is not None:
        shares = shares * dispatch.apply(gathering.Take(0), weight, labels)
        losses = losses * shares
    if not is_exactly(smoothing, 0):
        spread = reductions.mean(x if weight is None else x * weight, -1)
        losses = (1 - smoothing) * losses - smoothing * spread
    losses = e.where(counted, losses, 0)
    if reduction == "mean":
        return reductions.sum(losses) / reductions.sum(shares)
    return reduced(losses, reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability that `input` gives to each label."""
    x = creation.as_tensor(input)
    return _label_loss("nll_loss", x, target, weight, ignore_index, reduction, 0)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross entropy of scores, against class indices or against probabilities."""
    x = creation.as_tensor(input)
    y = creation.as_tensor(target)
    name = "cross_entropy"
    require_probability("label_smoothing", label_smoothing)
    x = log_softmax(x, min(1, x.ndim - 1))
    if y.dtype.kind != "f" or y.ndim != x.ndim:
        return _label_loss(name, x, y, weight, ignore_index, reduction, label_smoothing)
    message = (
        "cross_entropy got scores of shape {} and probabilities of shape {}, which must be the "
        "same. For class indices, give integers."
    )
    checks.require_same_shape(x.type.shape, y.type.shape, message, x.type.shape, y.type.shape)
    (x, weight), (y, _) = _classes_last(name, x, weight), _classes_last(name, y, None)
    if not is_exactly(label_smoothing, 0):
        y = y * (1 - label_smoothing) + creation.number(label_smoothing, y.dtype) / y.shape[-1]
    return reduced(-reductions.sum(x * y if weight is None else x * y * weight, -1), reduction)
