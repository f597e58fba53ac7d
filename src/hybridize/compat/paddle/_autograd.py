"""Gradients."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize.compat._common import listed
from hybridize.compat.paddle._tensor import op


def no_grad(func: Any = None) -> Any:
    """A context, or a decorator with or without parentheses."""
    return hz.no_grad() if func is None else hz.no_grad()(func)


@op
def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: Any = None,
    create_graph: bool = False,
) -> Any:
    """An input that was not used gets zeros."""
    ends, starts = listed(outputs), listed(inputs)
    seeds = grad_outputs if isinstance(grad_outputs, list | tuple) else [grad_outputs] * len(ends)
    seeds = [
        hz.ones_like(end) if seed is None else seed for end, seed in zip(ends, seeds, strict=True)
    ]
    return list(hz.grad(ends, starts, create_graph, grad_outputs=seeds))


def gradients(targets: Any, inputs: Any, target_gradients: Any = None) -> Any:
    return grad(targets, inputs, target_gradients, create_graph=True)
