"""The project's exceptions and warnings, and how they find the user's line."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import ClassVar, NamedTuple

from hybridize._marks import trust_module

trust_module(__name__)

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class _Locator(threading.local):
    # Interpreted code has no Python frames, so the interpreter says where it is.
    override: Callable[[], Location | None] | None = None
    libraries: ClassVar[tuple[str, ...]] = (PACKAGE_FOLDER, "<frozen")


locator = _Locator()


def add_library(folder: str) -> None:
    """Count a front end's library as ours."""
    _Locator.libraries += (os.path.join(folder, ""),)


def is_library_file(file: str) -> bool:
    """Whether a file is ours or a top-level standard module, and so never the user's line."""
    return file.startswith(locator.libraries) or os.path.dirname(file) == _STANDARD_LIBRARY


def user_location() -> Location | None:
    """The innermost running line that is the user's own."""
    if locator.override is not None:
        return locator.override()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if not is_library_file(frame.f_code.co_filename):
            return Location(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    return None


class HabitWarning(UserWarning):
    """A call is valid here, but NumPy or PyTorch would do something else with it."""


class HybridizeError(Exception):
    """Base of every error that hybridize raises.

    The message gives the mistake and the fix. The user's line, and the layer that was running, are
    put in front of it.
    """

    def __init__(self, message: str = "", *, location: Location | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.location = location or user_location()
        self.layer = ""

    def __str__(self) -> str:
        place = [str(self.location)] if self.location else []
        place += [f"in {self.layer}"] if self.layer else []
        return f"{', '.join(place)}: {self.message}" if place else self.message


class ShapeError(HybridizeError, ValueError):
    """Ranks or sizes do not fit together."""


class DTypeError(HybridizeError, TypeError):
    """A value has the wrong dtype or Python type."""


class ArgumentError(HybridizeError, ValueError):
    """An argument has a value that makes no sense."""


class SharingError(ArgumentError, BufferError):
    """Memory cannot be shared. The standard asks for `ValueError`, and DLPack for `BufferError`."""


class IndexingError(HybridizeError, IndexError):
    """An index or label is out of range or malformed."""


class AxisError(ShapeError, IndexError):
    """An axis is out of range for the tensor's rank."""


class DivisionError(HybridizeError, ZeroDivisionError):
    """An integer was divided by zero."""


class NumberOverflowError(HybridizeError, OverflowError):
    """A Python number does not fit the type that must hold it."""


class AllocationError(HybridizeError, MemoryError):
    """Native code could not get the memory that it needs."""


class DeviceError(HybridizeError, RuntimeError):
    """Tensors are on different devices, or a device has failed."""


class CancelledError(HybridizeError, RuntimeError):
    """A running graph was told to stop."""


class GradientError(HybridizeError, RuntimeError):
    """A gradient cannot be computed."""


class CaptureError(HybridizeError, RuntimeError):
    """Python code cannot be turned into a graph that is equal to it."""

    _library = ""  # the package whose native code was called, if that is the reason


class FormatError(HybridizeError, ValueError):
    """A file is damaged, or holds something that cannot be read."""


class UnsupportedError(HybridizeError, NotImplementedError):
    """A feature that hybridize does not have was asked for."""


class InvalidGraphError(HybridizeError, ValueError):
    """A graph breaks the rules of the intermediate representation."""
