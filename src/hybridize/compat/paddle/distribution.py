"""`paddle.distribution`."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize.compat._common import publish
from hybridize.compat.paddle._tensor import adopted, plain


class Multinomial:
    def __init__(self, total_count: int, probs: Any) -> None:
        self.total_count = total_count
        self.probs = probs / probs.sum(-1, keepdim=True)

    @property
    def mean(self) -> Any:
        return self.probs * self.total_count

    @property
    def variance(self) -> Any:
        return self.mean * (1 - self.probs)

    def sample(self, shape: Any = ()) -> Any:
        """How often each class was drawn."""
        probs = plain(self.probs)
        rows = hz.tile(hz.reshape(probs, (-1, probs.shape[-1])), (math.prod(shape), 1))
        drawn = hz.multinomial(rows, self.total_count, True)
        counts = hz.sum(hz.one_hot(drawn, probs.shape[-1], dtype=probs.dtype), 1)
        return adopted(hz.reshape(counts, (*shape, *probs.shape)).clone())


__getattr__, __dir__ = publish(globals())
