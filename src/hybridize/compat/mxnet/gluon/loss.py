"""Losses. Each gives one value for each sample of the batch."""

from __future__ import annotations

import math
from typing import Any

from hybridize.compat._common import only, publish
from hybridize.compat.mxnet.gluon.block import HybridBlock


def _apply_weighting(F: Any, loss: Any, weight: Any = None, sample_weight: Any = None) -> Any:
    loss = loss if sample_weight is None else loss * sample_weight
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class Loss(HybridBlock):
    def __init__(self, weight: Any = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def _per_sample(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        loss = _apply_weighting(F, loss, self._weight, sample_weight)
        return F.mean(loss, axis=self._batch_axis, exclude=True)


class _Elementwise(Loss):
    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._per_sample(
            F, self._terms(F, pred, _reshape_like(F, label, pred)), sample_weight
        )


class L2Loss(_Elementwise):
    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(pred - label) * 0.5


class L1Loss(_Elementwise):
    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(pred - label)


class HuberLoss(_Elementwise):
    def __init__(
        self, rho: float = 1, weight: Any = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._rho = rho

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.smooth_l1(pred - label, scalar=self._rho**-0.5)


class HingeLoss(_Elementwise):
    def __init__(
        self, margin: float = 1, weight: Any = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._terms(F, pred, label))


class LogisticLoss(_Elementwise):
    def __init__(
        self, weight: Any = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        only("LogisticLoss", "label_format", label_format, "signed", "binary")
        self._is_signed = label_format == "signed"

    def _terms(self, F: Any, pred: Any, label: Any) -> Any:
        return _softplus(F, pred) - pred * ((label + 1) / 2 if self._is_signed else label)


class SigmoidBinaryCrossEntropyLoss(Loss):
    def __init__(
        self, from_sigmoid: bool = False, weight: Any = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + 1e-12), -F.log(1 - pred + 1e-12)
        else:
            if_true, if_false = _softplus(F, -pred), _softplus(F, pred)
        if_true = if_true if pos_weight is None else if_true * pos_weight
        return self._per_sample(F, if_true * label + if_false * (1 - label), sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    def __init__(
        self,
        axis: int = -1,
        sparse_label: bool = True,
        from_logits: bool = False,
        weight: Any = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            chosen = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            chosen = F.sum(logs * _reshape_like(F, label, logs), axis=self._axis, keepdims=True)
        return self._per_sample(F, -chosen, sample_weight)


class KLDivLoss(Loss):
    def __init__(
        self,
        from_logits: bool = True,
        axis: int = -1,
        weight: Any = None,
        batch_axis: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = label * (F.log(label + 1e-12) - logs)
        terms = _apply_weighting(F, terms, self._weight, sample_weight)
        return F.sum(terms, axis=self._batch_axis, exclude=True)


class TripletLoss(Loss):
    def __init__(
        self, margin: float = 1, weight: Any = None, batch_axis: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = [F.square(_reshape_like(F, x, pred) - pred) for x in (positive, negative)]
        gap = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(gap + self._margin), self._weight)


class CosineEmbeddingLoss(Loss):
    """A label of 1 draws two vectors together, and one of -1 pushes them apart."""

    def __init__(
        self, weight: Any = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(
        self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None
    ) -> Any:
        input1 = _reshape_like(F, input1, input2)
        lengths = F.norm(input1, axis=-1) * F.norm(input2, axis=-1)
        cosine = F.sum(input1 * input2, axis=-1) / F.clip(lengths, 1e-12, math.inf)
        cosine, label = (F.reshape(x, shape=(-1, 1)) for x in (cosine, label))
        loss = (1 - cosine) * (label == 1) + F.relu(cosine - self._margin) * (label == -1)
        return _apply_weighting(F, loss, self._weight, sample_weight)


SigmoidBCELoss, SoftmaxCELoss = SigmoidBinaryCrossEntropyLoss, SoftmaxCrossEntropyLoss
__getattr__, __dir__ = publish(globals())
