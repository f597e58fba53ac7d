"""The folder of compiled code. One that is damaged or cannot be written only costs time."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from pathlib import Path

LIMIT_BYTES = 1 << 30
# Names are digests, so about one write in 256 looks at the folder's size.
_PRUNING_PREFIX = "00"
_OURS = re.compile(r"[0-9a-f]{40}\.(o|plan|cubin|note)(\.[0-9a-f]{16})?")


def folder() -> Path:
    if chosen := os.environ.get("HYBRIDIZE_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "hybridize"


def _seal(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).digest()


def read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = (folder() / name).read_bytes()
        if stored[:32] == _seal(name, stored[32:]):
            return stored[32:]
    return None


def write(name: str, data: bytes) -> None:
    draft = folder() / f"{name}.{os.urandom(8).hex()}"
    with contextlib.suppress(OSError):
        try:
            draft.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_bytes(_seal(name, data) + data)
            draft.replace(draft.with_name(name))
        finally:
            draft.unlink(missing_ok=True)
        if name.startswith(_PRUNING_PREFIX):
            prune(LIMIT_BYTES)


def prune(limit: int) -> None:
    """Keep the entries that were used last, up to `limit` bytes. Other files are left alone."""
    entries = []
    for entry in os.scandir(folder()):
        with contextlib.suppress(OSError):
            if _OURS.fullmatch(entry.name):
                stat = entry.stat()
                entries.append((max(stat.st_atime, stat.st_mtime), stat.st_size, entry.path))
    for _, size, path in sorted(entries, reverse=True):
        limit -= size
        if limit < 0:
            Path(path).unlink(missing_ok=True)
