"""Writing a report or a profile in the format that its file's name asks for."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hybridize._errors import ArgumentError
from hybridize._files import atomic_write


def save_by_suffix(path: Any, writers: Mapping[str, Callable[[], str]]) -> None:
    suffix = Path(path).suffix.lower() if isinstance(path, str | os.PathLike) else ""
    if suffix not in writers:
        raise ArgumentError(
            f"Cannot tell the format of {path}. End its name with one of {', '.join(writers)}."
        )
    content = writers[suffix]()
    with atomic_write(path) as temporary:
        temporary.write_text(content, encoding="utf-8")
