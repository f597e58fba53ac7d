"""Reading files that may be missing, damaged or hostile."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from hybridize._errors import ArgumentError, FormatError


class MissingFileError(FormatError, FileNotFoundError):
    """A model or weight file does not exist."""


def format_error(path: Any, cause: str) -> FormatError:
    return FormatError(f"Cannot read {path}: {cause}")


def as_path(path: Any) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise ArgumentError(f"A path must be a string or a Path, not {type(path).__name__}.")
    return Path(os.fsdecode(path)).expanduser()


def read_bytes(path: Any, limit: int = -1) -> bytes:
    """The file's bytes, or the first `limit` of them."""
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except FileNotFoundError:
        raise MissingFileError(f"Cannot read {path}: there is no such file.") from None
    except (OSError, ValueError) as error:
        raise format_error(path, f"{getattr(error, 'strerror', None) or error}.") from None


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
