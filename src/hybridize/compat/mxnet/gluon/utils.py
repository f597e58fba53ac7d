"""Splitting batches, clipping gradients and downloading files."""

from __future__ import annotations

import hashlib
import math
import os
import urllib.request
import warnings
from http.client import HTTPException
from pathlib import Path
from typing import Any

from hybridize._errors import FormatError, ShapeError
from hybridize._files import atomic_write
from hybridize.compat._common import publish
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.context import _placed
from hybridize.compat.mxnet.numpy._array import handed_out

_STORE = "https://apache-mxnet.s3-accelerate.dualstack.amazonaws.com"


def split_data(
    data: NDArray, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    size, spare = divmod(data.shape[batch_axis], num_slice)
    if even_split and spare:
        raise ShapeError(
            f"{data.shape} cannot be split evenly in {num_slice}. Pass even_split=False."
        )
    ends = [index * size + min(index, spare) for index in range(num_slice + 1)]
    return [data.slice_axis(batch_axis, *ends[index : index + 2]) for index in range(num_slice)]


def split_and_load(
    data: Any, ctx_list: Any, batch_axis: int = 0, even_split: bool = True
) -> list[NDArray]:
    data = data if isinstance(data, NDArray) else handed_out(nd.array(data))
    return split_data(_placed(data, ctx_list), len(ctx_list), batch_axis, even_split)


def clip_global_norm(arrays: list[NDArray], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place to a joint norm of at most `max_norm`. Returns the old norm."""
    norm = math.hypot(*(float(nd.norm(array)) for array in arrays))
    if check_isfinite and not math.isfinite(norm):
        warnings.warn("The arrays hold NaN or infinity, so clipping cannot help.", stacklevel=2)
    if norm > max_norm:
        for array in arrays:
            array *= max_norm / (norm + 1e-8)
    return norm if check_isfinite else nd.array([norm])


def _stored_at(path: str) -> str:
    """The address of one of Gluon's datasets or models."""
    return f"{os.environ.get('MXNET_GLUON_REPO', _STORE).rstrip('/')}/gluon/{path}"


def check_sha1(filename: Any, sha1_hash: str) -> bool:
    with open(filename, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest().startswith(sha1_hash)


def download(
    url: str, path: Any = None, overwrite: bool = False, sha1_hash: str | None = None
) -> str:
    """Fetch `url` to a file or into a folder, unless it is there. Returns the file's path."""
    target = Path(path or ".").expanduser()
    target = target / url.rpartition("/")[2] if target.is_dir() else target
    if target.exists() and not overwrite and (not sha1_hash or check_sha1(target, sha1_hash)):
        return str(target)
    try:
        with urllib.request.urlopen(url, timeout=60) as source:
            content = source.read()
    except (OSError, HTTPException) as error:
        raise FormatError(f"{url} cannot be fetched ({error}). Put the file at {target}.") from None
    if not hashlib.sha1(content).hexdigest().startswith(sha1_hash or ""):
        raise FormatError(f"{url} does not have the SHA-1 {sha1_hash}. Fetch it from elsewhere.")
    target.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(target) as temporary:
        temporary.write_bytes(content)
    return str(target)


__getattr__, __dir__ = publish(globals())
