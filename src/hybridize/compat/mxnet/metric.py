"""Running averages for training loops."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from hybridize._errors import ShapeError, UnsupportedError
from hybridize.compat._common import listed, publish
from hybridize.compat.mxnet import ndarray
from hybridize.compat.mxnet._registry import Registry

_KINDS = Registry("mxnet.metric")


def create(metric: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(metric, list):
        return CompositeEvalMetric([create(one, *args, **kwargs) for one in metric])
    return _KINDS.create(metric, *args, **kwargs)


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> Any:
    sizes = (labels.shape, preds.shape) if shape else (len(labels), len(preds))
    if sizes[0] != sizes[1]:
        raise ShapeError(f"The labels have {sizes[0]} where the predictions have {sizes[1]}.")
    return (listed(labels), listed(preds)) if wrap else (labels, preds)


class EvalMetric:
    def __init__(
        self, name: Any, output_names: Any = None, label_names: Any = None, **kwargs: Any
    ) -> None:
        self.name, self.output_names, self.label_names = name, output_names, label_names
        self.reset()

    def reset(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0

    def _scores(self, label: Any, pred: Any) -> Any:
        """The values that one batch adds to the average."""
        raise UnsupportedError(f"{type(self).__name__} must define update(labels, preds).")

    def update(self, labels: Any, preds: Any) -> None:
        preds = listed(preds)
        labels = listed(labels) if isinstance(labels, list | tuple) else [labels] * len(preds)
        for label, pred in zip(labels, preds, strict=True):
            scores = self._scores(label, pred.detach())
            self.sum_metric += float(scores.astype("float64").sum())
            self.num_inst += scores.size

    def get(self) -> tuple[str, float]:
        return self.name, self.sum_metric / self.num_inst if self.num_inst else math.nan

    def get_name_value(self) -> list[tuple[str, float]]:
        names, values = self.get()
        return list(zip(listed(names), listed(values), strict=True))


@_KINDS.register
class Accuracy(EvalMetric):
    def __init__(self, axis: int = 1, name: str = "accuracy") -> None:
        super().__init__(name)
        self.axis = axis

    def _scores(self, label: Any, pred: Any) -> Any:
        pred = pred if pred.shape == label.shape else pred.argmax(self.axis)
        return pred.astype("int64") == label.reshape_like(pred).astype("int64")


@_KINDS.register
class TopKAccuracy(EvalMetric):
    def __init__(self, top_k: int = 1, name: str = "top_k_accuracy") -> None:
        super().__init__(f"{name}_{top_k}")
        self.top_k = top_k

    def _scores(self, label: Any, pred: Any) -> Any:
        return (pred.topk(k=self.top_k) == label.reshape(-1, 1)).max(axis=1)


@_KINDS.register
class Loss(EvalMetric):
    def __init__(self, name: str = "loss") -> None:
        super().__init__(name)

    def update(self, labels: Any, preds: Any) -> None:
        super().update(None, preds)

    def _scores(self, label: Any, pred: Any) -> Any:
        return pred


@_KINDS.register
class MSE(EvalMetric):
    def __init__(self, name: str = "mse") -> None:
        super().__init__(name)

    def _scores(self, label: Any, pred: Any) -> Any:
        return (pred - ndarray.array(label).reshape_like(pred)).square().mean()


@_KINDS.register
class MAE(EvalMetric):
    def __init__(self, name: str = "mae") -> None:
        super().__init__(name)

    def _scores(self, label: Any, pred: Any) -> Any:
        return (pred - ndarray.array(label).reshape_like(pred)).abs().mean()


@_KINDS.register
class RMSE(MSE):
    def __init__(self, name: str = "rmse") -> None:
        super().__init__(name)

    def _scores(self, label: Any, pred: Any) -> Any:
        return super()._scores(label, pred).sqrt()


@_KINDS.register
class CrossEntropy(EvalMetric):
    def __init__(self, eps: float = 1e-12, name: str = "cross-entropy") -> None:
        super().__init__(name)
        self.eps = eps

    def _scores(self, label: Any, pred: Any) -> Any:
        return -(pred.pick(label.reshape(-1), axis=1) + self.eps).log()


@_KINDS.register
class Perplexity(EvalMetric):
    def __init__(self, ignore_label: Any, axis: int = -1, name: str = "perplexity") -> None:
        super().__init__(name)
        self.ignore_label, self.axis = ignore_label, axis

    def _scores(self, label: Any, pred: Any) -> Any:
        chances = pred.pick(label.reshape(-1).reshape_like(pred.sum(self.axis)), axis=self.axis)
        counted = chances.asnumpy().ravel()[label.asnumpy().ravel() != self.ignore_label]
        return -np.log(np.maximum(counted, 1e-10))

    def get(self) -> tuple[str, float]:
        name, mean = super().get()
        return name, math.exp(mean)


class CompositeEvalMetric(EvalMetric):
    def __init__(self, metrics: Any = None, name: str = "composite") -> None:
        self.metrics = [create(metric) for metric in metrics or ()]
        super().__init__(name)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> Any:
        return self.metrics[index]

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def get(self) -> Any:
        pairs = [pair for metric in self.metrics for pair in metric.get_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]


_KINDS.update(acc=Accuracy, ce=CrossEntropy, top_k_accuracy=TopKAccuracy, top_k_acc=TopKAccuracy)
__getattr__, __dir__ = publish(globals())
