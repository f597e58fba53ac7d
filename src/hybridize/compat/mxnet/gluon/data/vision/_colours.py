"""Random changes of colour, for RGB images of (height, width, 3) with values up to 255."""

from __future__ import annotations

from typing import Any

import numpy as np

from hybridize.compat._common import offer
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet.gluon.block import Block
from hybridize.data import numpy_generator

_LUMINANCE = np.array([0.299, 0.587, 0.114])


def _blended(pixels: Any, neutral: Any, change: float) -> Any:
    return neutral + (pixels - neutral) * max(1 + change, 0)


def _turned(pixels: Any, turns: float) -> Any:
    """Each pixel keeps its largest and its smallest value. Hues are in sixths of a turn."""
    high, span = pixels.max(-1, keepdims=True), np.ptp(pixels, -1, keepdims=True)
    sides = (np.roll(pixels, -1, -1) - np.roll(pixels, -2, -1)) / np.where(span, span, 1)
    hue = np.take_along_axis(sides + [0, 2, 4], pixels.argmax(-1, keepdims=True), -1)
    distance = abs((hue + 6 * turns - [0, 2, 4] + 3) % 6 - 3)
    return high - span * np.clip(distance - 1, 0, 1)


_CHANGES = (
    lambda pixels, change: _blended(pixels, 0, change),
    lambda pixels, change: _blended(pixels, (pixels @ _LUMINANCE).mean(), change),
    lambda pixels, change: _blended(pixels, (pixels @ _LUMINANCE)[..., None], change),
    _turned,
)


class RandomColorJitter(Block):
    """Each change is drawn between minus and plus its argument. Their order is random."""

    def __init__(
        self, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
    ) -> None:
        super().__init__()
        self._extents = (brightness, contrast, saturation, hue)

    def forward(self, x: Any) -> Any:
        pixels, generator = x.asnumpy().astype(np.float32), numpy_generator()
        for index in generator.permutation(len(_CHANGES)):
            if extent := self._extents[index]:
                pixels = _CHANGES[index](pixels, generator.uniform(-extent, extent))
                pixels = pixels.clip(0, 255) if x.dtype == np.uint8 else pixels
        return type(x)(nd.array(pixels, dtype=x.dtype).tensor)


class RandomBrightness(RandomColorJitter):
    def __init__(self, brightness: float) -> None:
        super().__init__(brightness=brightness)


class RandomContrast(RandomColorJitter):
    def __init__(self, contrast: float) -> None:
        super().__init__(contrast=contrast)


class RandomSaturation(RandomColorJitter):
    def __init__(self, saturation: float) -> None:
        super().__init__(saturation=saturation)


class RandomHue(RandomColorJitter):
    def __init__(self, hue: float) -> None:
        super().__init__(hue=hue)


offer(globals())
