"""Reading an output as the scores of classes, for the server and the command line alike."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hybridize._ops.op import Array

_BEST = 5


def likeliest_classes(output: Array, labels: Sequence[str] | None) -> list[list[tuple[str, float]]]:
    """Each row's best classes with their probabilities, or nothing if these are not scores.

    A lone number is no choice between classes: its softmax would be 100% whatever it was.
    """
    scores = output[:, :, 0, 0] if output.shape[2:] == (1, 1) else output
    if scores.ndim not in (1, 2) or scores.dtype.kind != "f" or scores.shape[-1] < 2:
        return []
    names = labels or [f"class {index}" for index in range(scores.shape[-1])]
    if len(names) != scores.shape[-1]:
        return []
    return [
        [(names[index], float(row[index])) for index in np.argsort(-row, kind="stable")[:_BEST]]
        for row in map(_probabilities, np.atleast_2d(scores))
    ]


def _probabilities(scores: Array) -> Array:
    with np.errstate(all="ignore"):
        if scores.min() >= 0 and abs(scores.sum() - 1) < 1e-3:  # the model has its own softmax
            return scores
        weights = np.exp(scores - scores.max())
        return np.asarray(weights / weights.sum())
