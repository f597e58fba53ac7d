"""Weight decay."""

from __future__ import annotations

from hybridize.compat._common import check_arguments, defined_in, module_hooks


class L2Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)


class L1Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)


check_arguments(globals())
__all__ = defined_in(globals())
__getattr__, __dir__ = module_hooks(__name__)
