"""Where shuffles and augmentations get their random numbers.

A loader draws one seed an epoch, and each batch gets a generator of its own from that. So the data
is the same however many threads load it, and loading ahead does not disturb the model's draws.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from hybridize import random
from hybridize._errors import DTypeError
from hybridize._ops import variables


class _Current(threading.local):
    generator: np.random.Generator | None = None


_current = _Current()


@variables.setting_up
def draw_seed(source: Any = None) -> int:
    """A seed from an int, a generator or, for None, whatever `numpy_generator` draws on."""
    source = _current.generator if source is None else source
    if source is None or isinstance(source, random.Generator):
        return int(random.randint(0, 1 << 62, (), generator=source).item())
    if isinstance(source, np.random.Generator):
        return int(source.integers(1 << 62))
    if isinstance(source, int | np.integer):
        return int(source) % (1 << 64)
    kind = type(source).__name__
    raise DTypeError(f"generator is a seed, an hz.Generator or a NumPy generator, not a {kind}.")


def numpy_generator() -> np.random.Generator:
    """A NumPy generator that `hz.manual_seed` decides, for use in datasets and transforms."""
    return _current.generator or np.random.default_rng(draw_seed())


def generator_from(source: Any) -> np.random.Generator:
    return np.random.default_rng(draw_seed(source))


@contextmanager
def drawing_from(generator: np.random.Generator) -> Iterator[None]:
    previous, _current.generator = _current.generator, generator
    try:
        yield
    finally:
        _current.generator = previous
