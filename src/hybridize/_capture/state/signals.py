"""What the interpreter raises to steer itself. No `except Exception` catches these."""

from __future__ import annotations

from hybridize._capture.state.stand_ins import Choice


class PathEnded(BaseException):
    """The current path was suspended or has raised. Whoever forked it goes on with another."""


class Restart(BaseException):
    """The policy has learnt something, and the capture must begin again."""


class Undecided(BaseException):
    """An operation met a `Choice`, and must be repeated for each of its options."""

    def __init__(self, choice: Choice) -> None:
        self.choice = choice
