"""Seeding, and the functions of `nd.random`."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import publish
from hybridize.compat.mxnet.ndarray.random import (  # noqa: F401
    gamma,
    multinomial,
    normal,
    randint,
    randn,
    shuffle,
    uniform,
)


def seed(seed_state: int, ctx: Any = "all") -> None:
    hz.manual_seed(seed_state)


__getattr__, __dir__ = publish(
    globals(), also="gamma multinomial normal randint randn shuffle uniform"
)
