"""Numbering tokens."""

from __future__ import annotations

from typing import Any

from hybridize._errors import ArgumentError
from hybridize.compat._common import publish


class Vocabulary:
    """The unknown token is 0. The reserved ones follow, and then the rest, commonest first."""

    def __init__(
        self,
        counter: Any = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Any = None,
    ) -> None:
        self.unknown_token = unknown_token
        self.reserved_tokens = None if reserved_tokens is None else list(reserved_tokens)
        special = [unknown_token, *(reserved_tokens or ())]
        if len(set(special)) < len(special):
            raise ArgumentError(f"The unknown and reserved tokens must all differ: {special}.")
        ranked = sorted((-count, token) for token, count in (counter or {}).items())
        common = [token for count, token in ranked if -count >= min_freq and token not in special]
        self.idx_to_token = special + common[:most_freq_count]
        self.token_to_idx = {token: index for index, token in enumerate(self.idx_to_token)}

    def __len__(self) -> int:
        return len(self.idx_to_token)

    def to_indices(self, tokens: Any) -> Any:
        if isinstance(tokens, list):
            return [self.token_to_idx.get(token, 0) for token in tokens]
        return self.token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        if isinstance(indices, list):
            return [self.to_tokens(index) for index in indices]
        if not isinstance(indices, int) or indices >= len(self):
            raise ArgumentError(f"{indices!r} is not the index of one of {len(self)} tokens.")
        return self.idx_to_token[indices]


__getattr__, __dir__ = publish(globals())
