"""Reading files that may be missing, damaged or hostile."""

from __future__ import annotations

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from hybridize import _files
from hybridize._errors import ArgumentError, FormatError, HybridizeError
from hybridize._ops.op import Array

# A zip archive may unpack to this many bytes, or to this many times its own size if that is more.
UNPACKED_BYTES, UNPACKED_RATIO = 1 << 28, 100
_ZIP_FAILURES = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, OverflowError)


class MissingFileError(FormatError, _files.MissingFileError):
    """A model or weight file does not exist."""


def format_error(path: Any, cause: str) -> FormatError:
    return FormatError(f"Cannot read {path}: {cause}")


def as_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"A path must be a string or a Path, not {type(path).__name__}.")
    return Path(os.fsdecode(path)).expanduser()


def open_file(path: Any) -> IO[bytes]:
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            raise OSError("it is a folder or a device, not a file")
        return open(path, "rb")
    except FileNotFoundError:
        raise MissingFileError(f"Cannot read {path}: there is no such file.") from None
    except (OSError, ValueError) as error:
        raise format_error(path, f"{getattr(error, 'strerror', None) or error}.") from None


def read_bytes(path: Any, limit: int = -1) -> bytes:
    """The file's bytes, or the first `limit` of them."""
    with open_file(path) as file:
        return file.read(limit)


def read_head(path: Any) -> bytes:
    """The first bytes of a model or its weights, by which its format is told."""
    head = read_bytes(path, 64)
    if head.startswith(b"version https://git-lfs"):
        raise format_error(path, "it is a Git LFS pointer. Fetch the file with git lfs pull.")
    return head


def read_buffer(file: Any, count: int) -> Array:
    """The next bytes, read straight into memory that is aligned for any dtype.

    The caller checks `count` against the file's size first, since it is allocated at once.
    """
    buffer = np.empty(count, np.uint8)
    if file.readinto(buffer.data) != count:
        raise ValueError("it ends too early")
    return buffer


def valid_booleans(array: Array) -> Array:
    """Native code takes a boolean's byte to be 0 or 1, which a file need not respect."""
    return np.asarray(array.view(np.uint8) != 0) if array.dtype == bool else array


@contextmanager
def reading_zip(file: IO[bytes], path: Any) -> Iterator[zipfile.ZipFile]:
    """An archive of believable size. Damage met while reading it is a `FormatError`."""
    size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            unpacked = sum(member.file_size for member in members)
            if unpacked > max(UNPACKED_BYTES, UNPACKED_RATIO * size):
                raise format_error(path, f"its {size} bytes claim to unpack to {unpacked}.")
            for member in members:
                known = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
                if not known or member.compress_size > size:
                    raise format_error(path, f"its member {member.filename} is corrupt.")
            yield archive
    except HybridizeError:
        raise
    except (*_ZIP_FAILURES, RuntimeError, ValueError) as error:
        raise format_error(path, f"it is truncated or corrupt ({error}).") from None


def parse_json(data: bytes, path: Any) -> Any:
    """JSON in UTF-8, 16 or 32, with or without a byte-order mark."""
    try:
        return json.loads(data)
    except RecursionError:
        raise format_error(path, "its JSON is nested too deeply.") from None
    except ValueError as error:
        raise format_error(path, f"it is truncated, or is not valid JSON ({error}).") from None


def read_json(path: Any) -> Any:
    return parse_json(read_bytes(path), path)
