"""Gradients."""

from __future__ import annotations

from typing import Any

import hybridize as hz
from hybridize._errors import GradientError
from hybridize.compat._common import listed
from hybridize.compat.paddle._tensor import adopted, op, plain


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


def backward(tensors: Any, grad_tensors: Any = None, retain_graph: bool = False) -> None:
    ends = listed(tensors)
    seeds = [None] * len(ends) if grad_tensors is None else listed(grad_tensors)
    for end, seed in zip(ends, seeds, strict=True):
        end.backward(seed)


class PyLayerContext:
    _saved: tuple[Any, ...] = ()

    def save_for_backward(self, *tensors: Any) -> None:
        self._saved = tensors

    def saved_tensor(self) -> tuple[Any, ...]:
        return self._saved


class _Attached(hz.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: Any, names: Any, *values: Any) -> Any:
        ctx.layer, ctx.own = layer, PyLayerContext()
        ctx.takes = [isinstance(value, hz.Tensor) for value in values]
        given, count = adopted(plain(values)), len(values) - len(names)
        found = layer.forward(
            ctx.own, *given[:count], **dict(zip(names, given[count:], strict=True))
        )
        return plain(tuple(found) if isinstance(found, list) else found)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        """Paddle's gives a gradient for each tensor, and ours one for each argument."""
        found = plain(listed(ctx.layer.backward(ctx.own, *adopted(plain(grads)))))
        if len(found) != sum(ctx.takes):
            raise GradientError(
                f"{ctx.layer.__name__}.backward gave {len(found)} gradients for {sum(ctx.takes)} "
                "tensors. Give one for each, or None."
            )
        return None, None, *[found.pop(0) if takes else None for takes in ctx.takes]


class PyLayer:
    """Define static `forward(ctx, ...)` and `backward(ctx, ...)`, and call `apply`."""

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        return adopted(_Attached.apply(cls, tuple(kwargs), *plain((*args, *kwargs.values()))))
