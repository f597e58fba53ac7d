"""Dicts that the code reaches in two ways: by key and by attribute, or through two objects.

That is so after `self.__dict__ = self` or `options = vars(args)`. Once such a dict is written, the
attributes are kept as its items, so that each way sees what the other did.
"""

from __future__ import annotations

import collections
from typing import Any

from hybridize._capture.state.policy import Policy
from hybridize._capture.state.signals import Restart
from hybridize._errors import CaptureError


class Namespaces:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.reached: dict[int, dict[Any, Any]] = {}
        # For each dict: the ids of the objects whose attributes it holds, and None for its keys.
        self._ways: dict[int, set[int | None]] = collections.defaultdict(set)
        self._written: set[int] = set()

    def is_shared(self, space: dict[Any, Any], owner: object, is_write: bool) -> bool:
        """Note a use of a dict: by key if there is no `owner`, else through its attributes."""
        if id(space) in self.policy.shared_namespaces:
            return True
        self.reached[id(space)] = space
        ways = self._ways[id(space)]
        ways.add(None if owner is None else id(owner))
        if is_write:
            self._written.add(id(space))
        if len(ways) == 1 or id(space) not in self._written:
            return False
        if "__spec__" in space or "__builtins__" in space:
            raise CaptureError(
                "A module's variables are changed here, and are used both by name and as a dict. "
                "Use one way only."
            )
        self.policy.shared_namespaces[id(space)] = space
        raise Restart
