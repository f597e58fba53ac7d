"""Weight decay."""

from __future__ import annotations

from hybridize.compat._common import (
    check_arguments,
    module_getattr,
)
from hybridize.compat.paddle._tensor import defined_in


class L2Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)


class L1Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)


check_arguments(globals())
__all__ = defined_in(globals())
__getattr__ = module_getattr(__name__)
