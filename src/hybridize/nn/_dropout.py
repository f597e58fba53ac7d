"""Dropout layers."""

from __future__ import annotations

from hybridize._ops.tensor import Tensor
from hybridize.nn import functional as F
from hybridize.nn._functional.arguments import require_probability
from hybridize.nn._module import Module


class _Dropout(Module):
    _shown = ("p", "inplace")

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        require_probability("The probability of dropout", p)
        self.p, self.inplace = p, inplace


class Dropout(_Dropout):
    """In training, zeroes each element with probability `p` and scales up the rest."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout(input, self.p, self.training, self.inplace)


class Dropout1d(_Dropout):
    """Dropout of whole channels of `(batch, channels, length)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(_Dropout):
    """Dropout of whole channels of `(batch, channels, height, width)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout2d(input, self.p, self.training, self.inplace)


class Dropout3d(_Dropout):
    """Dropout of whole channels of `(batch, channels, depth, height, width)`."""

    def forward(self, input: Tensor) -> Tensor:
        return F.dropout3d(input, self.p, self.training, self.inplace)
