"""How a text is to be written."""

from __future__ import annotations

from dataclasses import dataclass

from hybridize._errors import ArgumentError


class TextError(ArgumentError):
    """A request for text that cannot be met. `subject` is the setting at fault, or `prompt`."""

    def __init__(self, message: str, subject: str, is_too_long: bool = False) -> None:
        super().__init__(message)
        self.subject, self.is_too_long = subject, is_too_long


_RANGES = {
    "max_tokens": ((int,), 1, (1 << 63) - 1, "a whole number of at least 1"),
    "temperature": ((int, float), 0, 2, "a number from 0 to 2"),
    "top_p": ((int, float), 0, 1, "a number from 0 to 1"),
    "seed": ((int,), -(1 << 63), (1 << 63) - 1, "a whole number that fits in 64 bits"),
}
_MOST_STOPS, _LONGEST_STOP = 16, 256


@dataclass(frozen=True)
class Settings:
    """None leaves a setting at its default. The values may be a client's, of any type."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    seed: int | None = None
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, (kinds, least, most, wanted) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (type(value) in kinds and least <= value <= most):
                raise TextError(f"{name} must be {wanted}, not {value!r:.60}.", name)
        are_texts = all(type(text) is str and 0 < len(text) <= _LONGEST_STOP for text in self.stop)
        if not are_texts or len(self.stop) > _MOST_STOPS:
            raise TextError(
                f"stop must be at most {_MOST_STOPS} strings of 1 to {_LONGEST_STOP} characters.",
                "stop",
            )
