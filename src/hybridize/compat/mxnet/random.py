"""Seeding, and the functions of `nd.random`."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import check_arguments, module_hooks
from hybridize.compat.mxnet.ndarray.random import (
    multinomial,
    normal,
    randint,
    randn,
    shuffle,
    uniform,
)

__all__ = ["multinomial", "normal", "randint", "randn", "seed", "shuffle", "uniform"]


def seed(seed_state: int, ctx: Any = "all") -> None:
    hz.manual_seed(seed_state)


check_arguments(globals())
__getattr__, __dir__ = module_hooks(__name__)
