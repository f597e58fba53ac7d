"""Turning tokens into text as they arrive."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence


class Writing:
    """One answer. It holds back half a character, and what may be the start of a stop string.

    A token's text can depend on the tokens before it, so each is decoded together with the last
    ones that gave text. At first those are `before`.
    """

    def __init__(
        self,
        decode: Callable[[list[int]], str],
        before: Sequence[int],
        most: int,
        ends: Collection[int],
        stops: Sequence[str],
    ) -> None:
        self._decode, self._most, self._ends, self._stops = decode, most, ends, stops
        self._shown, self._waiting = list(before), list[int]()
        self._held = ""
        self.count = 0
        self.finish_reason: str | None = None  # "stop" or "length", once it is over

    def add(self, token: int) -> str:
        """The text that can be shown now."""
        if token in self._ends:
            return self.end()
        self.count += 1
        self._waiting.append(token)
        if self.count == self._most:
            return self.end("length")
        return self._release(is_last=False)

    def end(self, reason: str = "stop") -> str:
        """The rest of the text."""
        self.finish_reason = reason
        return self._release(is_last=True)

    def _release(self, is_last: bool) -> str:
        text = self._held + self._decoded(is_last)
        found = [at for stop in self._stops if (at := text.find(stop)) >= 0]
        if found:
            self.finish_reason = "stop"
            return text[: min(found)]
        starts = (at for at in range(len(text)) if not is_last and self._may_stop(text[at:]))
        cut = next(starts, len(text))
        self._held = text[cut:]
        return text[:cut]

    def _may_stop(self, text: str) -> bool:
        return any(stop.startswith(text) for stop in self._stops)

    def _decoded(self, is_last: bool) -> str:
        new = self._decode(self._shown + self._waiting)[len(self._decode(self._shown)) :]
        if not new or (new.endswith("\N{REPLACEMENT CHARACTER}") and not is_last):
            return ""
        self._shown, self._waiting = self._waiting, []
        return new
