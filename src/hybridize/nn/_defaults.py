"""The first values of a layer's weights."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hybridize._ops.mode import eagerly
from hybridize._ops.tensor import Tensor
from hybridize.nn import init


class _Setting(threading.local):
    skipped = False


_setting = _Setting()


@contextmanager
def skip_random_defaults() -> Iterator[None]:
    """Leave new weights at zero, for a model that is about to get all of them from elsewhere."""
    before, _setting.skipped = _setting.skipped, True
    try:
        yield
    finally:
        _setting.skipped = before


def fill_uniformly(tensors: Iterable[Tensor | None], fan_in: float) -> None:
    """Uniform within `1 / sqrt(fan_in)` of zero, which is the default of most layers."""
    bound = 1 / math.sqrt(max(fan_in, 1))
    with eagerly():
        for tensor in tensors:
            if tensor is not None and not _setting.skipped:
                init.uniform_(tensor, -bound, bound)
