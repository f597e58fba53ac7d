"""Weight decay."""

from __future__ import annotations

from hybridize.compat._common import publish


class L2Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)


class L1Decay:
    def __init__(self, coeff: float = 0.0) -> None:
        self._coeff = float(coeff)


__getattr__, __dir__ = publish(globals())
