"""Weights that are computed from other parameters: weight norm and spectral norm.

The layer gets a subclass in which the weight is a property. So the weight is never stale, and a
call changes no attribute.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from hybridize import random
from hybridize._errors import ArgumentError
from hybridize._ops import checks, movement, reductions
from hybridize._ops import elementwise as e
from hybridize._ops.mode import no_grad
from hybridize._ops.tensor import Tensor
from hybridize.nn import functional as F
from hybridize.nn._module import Module
from hybridize.nn._parameter import Parameter

Layer = TypeVar("Layer", bound=Module)


class _Rule:
    """Computes the weight `name` from the layer's tensors that have its name and a suffix."""

    suffixes: tuple[str, ...]

    def __init__(self, name: str, dim: int | None) -> None:
        self.name = name
        self.dim = dim

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def weight(self, module: Module) -> Tensor:
        raise NotImplementedError


class _WeightNorm(_Rule):
    suffixes = ("_g", "_v")

    def norm(self, v: Tensor) -> Tensor:
        others = tuple(axis for axis in range(v.ndim) if axis != self.dim)
        return e.sqrt(reductions.sum(v * v, others, keepdims=self.dim is not None))

    def weight(self, module: Module) -> Tensor:
        g, v = self.parts(module)
        return v * (g / self.norm(v))


class _SpectralNorm(_Rule):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, dim: int, iterations: int, eps: float) -> None:
        super().__init__(name, dim)
        self.iterations = iterations
        self.eps = eps
        self.hook_id = -1

    def matrix(self, weight: Tensor) -> Tensor:
        return F.flatten(movement.move_axis(weight, self.dim or 0, 0)[..., None], 1)

    def iterate(self, module: Module, args: object) -> None:
        """Before each call in training, move `u` and `v` towards the leading singular vectors."""
        if not module.training:
            return
        original, u, v = self.parts(module)
        with no_grad():
            matrix = self.matrix(original)
            for _ in range(self.iterations):
                v.copy_(F.normalize(u @ matrix, dim=0, eps=self.eps))
                u.copy_(F.normalize(matrix @ v, dim=0, eps=self.eps))

    def weight(self, module: Module) -> Tensor:
        original, u, v = self.parts(module)
        return original / (u @ (self.matrix(original) @ v))


def _computed(name: str) -> property:
    return property(lambda module: module._weight_rules[name].weight(module))


def _blank(plain: type, names: tuple[str, ...]) -> Module:
    return Module.__new__(_class_computing(plain, names))


@functools.cache
def _class_computing(plain: type[Module], names: tuple[str, ...]) -> type[Module]:
    if not names:
        return plain

    def reduce(module: Module, protocol: int) -> tuple[Callable[..., Module], object, object]:
        return _blank, (plain, names), module.__getstate__()  # pickle cannot find the subclass

    members = {"_plain_class": plain, "__reduce_ex__": reduce, "__module__": plain.__module__}
    return type(plain.__name__, (plain,), members | {name: _computed(name) for name in names})


def _set_rules(module: Any, rules: dict[str, _Rule]) -> None:
    module._weight_rules = rules
    plain = vars(type(module)).get("_plain_class", type(module))
    module.__class__ = _class_computing(plain, tuple(rules))


def _parameter(module: Module, name: str) -> Parameter:
    weight = getattr(module, name, None)
    if not isinstance(weight, Parameter) or 0 in weight.shape:
        raise ArgumentError(
            f"{type(module).__name__} has no parameter {name!r} to normalise. A weight takes one "
            "norm, and a lazy layer must be called first."
        )
    return weight


def _install(module: Module, rule: _Rule) -> None:
    delattr(module, rule.name)
    _set_rules(module, getattr(module, "_weight_rules", {}) | {rule.name: rule})


def _remove(module: Module, name: str, kind: type[_Rule]) -> Any:
    """Put a parameter with the present value in the place of a rule, which is returned."""
    rules = dict(getattr(module, "_weight_rules", {}))
    rule = rules.pop(name, None)
    if not isinstance(rule, kind):
        raise ArgumentError(f"{name!r} of {type(module).__name__} does not have this norm.")
    weight = Parameter(rule.weight(module).detach())
    for suffix in rule.suffixes:
        delattr(module, name + suffix)
    _set_rules(module, rules)
    setattr(module, name, weight)
    return rule


def weight_norm(module: Layer, name: str = "weight", dim: int | None = 0) -> Layer:
    """Train a weight as a length `name_g` and a direction `name_v`, for each index along `dim`.

    A `dim` of None or, as in PyTorch, of -1 takes one length for the whole weight.
    """
    weight = _parameter(module, name).detach()
    rule = _WeightNorm(name, None if dim in (None, -1) else checks.normal_axis(dim, weight.ndim))
    module.register_parameter(f"{name}_g", Parameter(rule.norm(weight)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    _install(module, rule)
    return module


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Make the weight a plain parameter again, with the value that it has now."""
    _remove(module, name, _WeightNorm)
    return module


def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Layer:
    """Divide a weight by its largest singular value, whose estimate each training call refines."""
    weight = _parameter(module, name)
    if n_power_iterations < 1:
        raise ArgumentError(f"n_power_iterations must be positive, not {n_power_iterations}.")
    outputs = int(getattr(module, "transposed", False)) if dim is None else dim
    rule = _SpectralNorm(name, checks.normal_axis(outputs, weight.ndim), n_power_iterations, eps)
    module.register_parameter(f"{name}_orig", weight)
    for suffix, size in zip("uv", rule.matrix(weight).shape, strict=True):
        start = F.normalize(random.randn(size, dtype=weight.dtype), dim=0, eps=eps)
        module.register_buffer(f"{name}_{suffix}", start)
    rule.hook_id = module.register_forward_pre_hook(rule.iterate).id
    _install(module, rule)
    return module


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Make the weight a plain parameter again, with the value that it has now."""
    rule = _remove(module, name, _SpectralNorm)
    del module._forward_pre_hooks[rule.hook_id]
    return module
