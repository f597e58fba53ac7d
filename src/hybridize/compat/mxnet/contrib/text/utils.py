"""Counting tokens."""

from __future__ import annotations

import collections
import re
from typing import Any

from hybridize.compat._common import publish


def count_tokens_from_str(
    source_str: str,
    token_delim: str = " ",
    seq_delim: str = "\n",
    to_lower: bool = False,
    counter_to_update: Any = None,
) -> Any:
    """The delimiters are regular expressions."""
    counter = collections.Counter() if counter_to_update is None else counter_to_update
    tokens = re.split(f"{token_delim}|{seq_delim}", source_str)
    counter.update(token.lower() if to_lower else token for token in tokens if token)
    return counter


__getattr__, __dir__ = publish(globals())
