"""Running averages for training loops."""

from __future__ import annotations

import math
from typing import Any

from hybridize._errors import ShapeError, UnsupportedError
from hybridize.compat._common import listed, publish
from hybridize.compat.mxnet import ndarray
from hybridize.compat.mxnet._registry import Registry

_KINDS = Registry("mxnet.metric")
create = _KINDS.create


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


_KINDS["acc"] = Accuracy
__getattr__, __dir__ = publish(globals(), also="create")
