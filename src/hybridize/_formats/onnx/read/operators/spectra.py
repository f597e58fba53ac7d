"""Fourier transforms, as products with a table of sines and cosines, and the mel filter bank."""

from __future__ import annotations

import math

from onnx import TensorProto

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._formats.onnx.read import known, protos
from hybridize._formats.onnx.read.operators.pointwise import clip
from hybridize._formats.onnx.read.registry import Site, converts
from hybridize._ir import Dim, dtypes, sizes
from hybridize._ops import Tensor, checks, creation, dispatch, movement, scalar
from hybridize._ops import elementwise as e
from hybridize._ops.gathering import Take


def _waves(rows: Dim, columns: Dim, length: Dim) -> tuple[Tensor, Tensor]:
    checks.require_at_least(length, 1, "A Fourier transform cannot have the length {}.", length)
    turns = creation.iota(rows, 0, 2) * creation.iota(columns, 1, 2) % creation.size_value(length)
    angles = e.astype(turns, dtypes.float64) * (
        2 * math.pi / creation.number(length, dtypes.float64)
    )
    return e.cos(angles), e.sin(angles)


def _transform(x: Tensor, length: Dim, inverse: int, onesided: int) -> Tensor:
    """Along the axis before the last, which holds the real part and perhaps the imaginary."""
    parts = scalar.fixed(x.type.shape[-1], "The last size of a signal")
    if parts not in (1, 2) or (onesided and parts != 1 + bool(inverse)):
        raise ArgumentError(f"A signal of shape {x.type.shape} does not suit this transform.")
    half = length // 2 + 1
    used = sizes.smaller(x.type.shape[-2], half if inverse else length)
    wide = e.astype(movement.narrow(x, x.ndim - 2, 0, used), dtypes.float64)
    cos, sin = _waves(used, half if onesided and not inverse else length, length)
    if inverse:
        bins = creation.iota(used, 0, 2)
        size = creation.size_value(length)
        mirrored = (bins > 0) & (2 * bins != size)
        weights = (1 + e.astype(mirrored, dtypes.float64)) / e.astype(size, dtypes.float64)
        cos, sin = cos * weights, -sin * weights
    real, imaginary = wide[..., 0] @ cos, -(wide[..., 0] @ sin)
    if parts == 2:
        real, imaginary = real + wide[..., 1] @ sin, imaginary + wide[..., 1] @ cos
    return e.astype(movement.stack([real] if inverse else [real, imaginary], -1), x.dtype)


@converts("DFT", name="dft")
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    given: Tensor | None = None,
    *,
    axis: int = 1,
    inverse: int = 0,
    onesided: int = 0,
    site: Site,
) -> Tensor:
    if inverse and not onesided:
        raise UnsupportedError("The inverse DFT is implemented only with onesided=1.")
    if site.version >= 20:
        axis = -2 if given is None else known.number(given, "axis")
    axis = checks.normal_axis(checks.normal_axis(axis, x.ndim), x.ndim - 1)
    size = x.type.shape[axis]
    length = 2 * (size - 1) if inverse and onesided else size
    if dft_length is not None:
        (length,) = known.nonnegative([known.dim(dft_length, "dft_length")], "dft_length")
    spectrum = _transform(movement.move_axis(x, axis, -2), length, inverse, onesided)
    return movement.move_axis(spectrum, -2, axis)


@converts("STFT", name="stft")
def stft(
    signal: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    signal = movement.expand_dims(signal, 2) if signal.ndim == 2 else signal
    size = signal.type.shape[1]
    step = known.dim(frame_step, "frame_step")
    length = size if window is None else window.type.size
    if frame_length is not None:
        (length,) = known.nonnegative([known.dim(frame_length, "frame_length")], "frame_length")
    checks.require_at_least(step, 1, "frame_step must be positive, not {}.", step)
    checks.require_at_least(
        size, length, "A signal of {} is shorter than its frame of {}.", size, length
    )
    starts = creation.iota((size - length) // step + 1, 0, 2) * creation.size_value(step)
    frames = dispatch.apply(Take(1), signal, starts + creation.iota(length, 1, 2))
    if window is not None:
        frames = frames * movement.reshape(window, (length, 1))
    return _transform(frames, length, 0, onesided)


@converts("MelWeightMatrix")
def mel_weight_matrix(*inputs: Tensor, output_datatype: int = TensorProto.FLOAT) -> Tensor:
    bands, length = known.nonnegative([known.dim(x, "A size") for x in inputs[:2]], "A size")
    rate, *edges = (e.astype(movement.reshape(x, ()), dtypes.float64) for x in inputs[2:])
    low, high = (2595 * e.log10(1 + hertz / 700) for hertz in edges)
    steps = e.astype(creation.iota(bands + 2), dtypes.float64)
    hertz = 700 * (10 ** ((low + steps * (high - low) / _real(bands + 2)) / 2595) - 1)
    marks = e.floor(_real(length + 1) * hertz / rate)
    left, peak, right = (movement.narrow(marks, 0, start, bands) for start in range(3))
    bins = e.astype(creation.iota(length // 2 + 1, 0, 2), dtypes.float64)
    rising, falling = (bins - left) / (peak - left), (right - bins) / (right - peak)
    triangle = e.where(bins == peak, 1, clip(e.where(bins < peak, rising, falling), 0))
    return e.astype(triangle, protos.to_dtype(output_datatype))


def _real(size: Dim) -> Tensor:
    return creation.number(size, dtypes.float64)
