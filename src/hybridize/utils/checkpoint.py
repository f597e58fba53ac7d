"""`hz.checkpoint` with the arguments of `torch.utils.checkpoint`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from hybridize._errors import ArgumentError
from hybridize.nn import _recompute

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    determinism_check: str = "default",
    debug: bool = False,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, whose inner values the backward pass computes again.

    The function runs only once, so PyTorch's options about its second run change nothing.
    """
    return _recompute.checkpoint(function, *args, **kwargs)


def _in_turn(functions: list[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Apply the functions in turn, in `segments` runs. All but the last are checkpointed."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ArgumentError(f"{len(steps)} functions cannot be split into {segments} segments.")
    length = len(steps) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = _recompute.checkpoint(_in_turn, steps[start : start + length], input)
    return _in_turn(steps[last:], input)
