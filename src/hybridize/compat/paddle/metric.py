"""Accuracy."""

from __future__ import annotations

from typing import Any

import numpy as np

import hybridize as hz
from hybridize.compat._common import publish
from hybridize.compat.paddle._tensor import op, plain


@op
def _hits(scores: Any, label: hz.Tensor, k: Any) -> Any:
    is_one_hot = label.ndim == scores.ndim and label.type.shape[-1] != 1
    label = hz.argmax(label, -1) if is_one_hot else label
    best = hz.topk(scores, k)[1]
    return hz.astype(best == (label if label.ndim == best.ndim else label[..., None]), hz.float32)


@op
def accuracy(input: hz.Tensor, label: hz.Tensor, k: int = 1) -> Any:
    return hz.mean(hz.sum(plain(_hits(input, label, k)), -1))


class Metric:
    """Define `reset`, `update`, `accumulate` and `name`."""

    def compute(self, *args: Any) -> Any:
        return args


class Accuracy(Metric):
    def __init__(self, topk: Any = (1,), name: str | None = None) -> None:
        self.topk, self._name = topk, name or "acc"
        self.reset()

    def reset(self) -> None:
        self._correct, self._count = np.zeros(len(self.topk)), 0

    def compute(self, pred: Any, label: Any) -> Any:
        return _hits(pred, label, max(self.topk))

    def update(self, correct: Any) -> Any:
        hits = np.asarray(correct).reshape(-1, max(self.topk))
        found = np.array([hits[:, :k].sum() for k in self.topk])
        self._correct, self._count = self._correct + found, self._count + len(hits)
        return self._shares(found, len(hits))

    def accumulate(self) -> Any:
        return self._shares(self._correct, self._count)

    def _shares(self, correct: Any, count: int) -> Any:
        shares = (correct / max(count, 1)).tolist()
        return shares[0] if len(shares) == 1 else shares

    def name(self) -> Any:
        return [self._name] if max(self.topk) == 1 else [f"{self._name}_top{k}" for k in self.topk]


__getattr__, __dir__ = publish(globals())
