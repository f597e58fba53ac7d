"""What a server allows, and how it says no."""

from __future__ import annotations

import re
from dataclasses import dataclass

from hybridize._errors import HybridizeError

MIB = 1 << 20
_LONGEST_MESSAGE = 600
_PATH = re.compile(r"(?<![\w)\]])(?:[A-Za-z]:\\|~?/)[\w.][^\s'\"]*|[^\s'\"]+\.py(?::\d+)?")


@dataclass(frozen=True)
class Limits:
    """Sizes are in bytes and times in seconds."""

    batch: int
    wait: float
    queue: int
    timeout: float
    body: int
    memory: int
    pixels: int
    device: str = "cpu"  # on which models run


class Refusal(HybridizeError):
    """An answer other than 200. Only these messages reach a client."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message[:_LONGEST_MESSAGE])
        self.status = status


def too_late() -> Refusal:
    return Refusal(504, "The request was not finished by its deadline, and was cancelled.")


def public_text(error: BaseException, source: str = "") -> str:
    """An error's first line, without the server's paths."""
    text = str(getattr(error, "message", error)) or type(error).__name__
    if source:
        text = re.sub(rf"(?<!\w){re.escape(source)}(?!\w)", "the model", text)
    return _PATH.sub("a file", text.partition("\n")[0][: 2 * _LONGEST_MESSAGE])


def shown(value: object) -> str:
    """Something that a client sent, short enough to send back."""
    text = repr(value) if isinstance(value, str | int | float | None) else type(value).__name__
    return text if len(text) <= 60 else text[:57] + "..."
