"""Writing files so that a crash leaves either the old one or the new one, whole."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hybridize._errors import HybridizeError

PathLike = str | os.PathLike[str]


class FileError(HybridizeError, OSError):
    """A file cannot be read or written."""


class MissingFileError(FileError, FileNotFoundError):
    """A file or folder does not exist."""


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` if the block ends without an error.

    The temporary path has the same folder and suffix. A symbolic link is written through.
    """
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise MissingFileError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.exists() and not target.is_file():
        raise FileError(f"Cannot write {path}: it is a folder or a device. Name a file.")
    temporary = target.with_name(f".{os.urandom(16).hex()}.partial{target.suffix}")
    try:
        temporary.touch()
        # Some writers replace the file with a private one, so its mode is set afterwards.
        permissions = (target if target.exists() else temporary).stat().st_mode
        yield temporary
        _flush(temporary)
        temporary.chmod(permissions)
        os.replace(temporary, target)
    except OSError as error:
        if isinstance(error, HybridizeError):
            raise
        raise FileError(f"Cannot write {path}: {error}. The file is as it was.") from error
    finally:
        with suppress(OSError):
            temporary.unlink()
    with suppress(OSError):  # not every file system can flush a folder
        _flush(target.parent)
