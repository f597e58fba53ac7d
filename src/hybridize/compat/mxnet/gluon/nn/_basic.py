"""Containers, dense layers, normalisation and activations."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from hybridize.compat._common import offer, only
from hybridize.compat.mxnet import initializer, ndarray, symbol
from hybridize.compat.mxnet.gluon.block import Block, HybridBlock


class Sequential(Block):
    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def forward(self, x: Any) -> Any:
        for block in self._children.values():
            x = block(x)
        return x

    def hybridize(self, active: bool = True, **options: Any) -> None:
        is_plain = type(self) is Sequential and active and self._children
        if is_plain and all(isinstance(block, HybridBlock) for block in self):
            warnings.warn(
                "Each child of a Sequential becomes a graph of its own. Use HybridSequential to "
                "get one graph.",
                stacklevel=2,
            )
        super().hybridize(active, **options)

    def __getitem__(self, key: Any) -> Any:
        chosen = list(self._children.values())[key]
        if not isinstance(chosen, list):
            return chosen
        part = type(self)(prefix=self.prefix)
        part.add(*chosen)
        return part

    def __iter__(self) -> Iterator[Block]:
        return iter(self._children.values())

    def __len__(self) -> int:
        return len(self._children)


class HybridSequential(HybridBlock, Sequential):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return Sequential.forward(self, x)


def _weight(block: Block, name: str, shape: Any, init: Any, **options: Any) -> Any:
    return block.params.get(name, shape=shape, init=init, allow_deferred_init=True, **options)


class Activation(HybridBlock):
    def __init__(self, activation: str, **kwargs: Any) -> None:
        self._act_type = activation
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(x, act_type=self._act_type, name="fwd")


def _activation(block: Block, name: str | None) -> Activation | None:
    with block.name_scope():
        return None if name is None else Activation(name, prefix=f"{name}_")


class Dense(HybridBlock):
    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._units, self._flatten = units, flatten
        self.weight = _weight(self, "weight", (units, in_units), weight_initializer, dtype=dtype)
        self.bias = (
            _weight(self, "bias", (units,), bias_initializer, dtype=dtype) if use_bias else None
        )
        self.act = _activation(self, activation)

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        options = {"num_hidden": self._units, "no_bias": bias is None, "flatten": self._flatten}
        y = F.FullyConnected(x, weight, bias, name="fwd", **options)
        return y if self.act is None else self.act(y)


class Dropout(HybridBlock):
    def __init__(self, rate: float, axes: Any = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate, self._axes = rate, axes

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Dropout(x, p=self._rate, axes=self._axes, name="fwd")


class Embedding(HybridBlock):
    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: Any = "float32",
        weight_initializer: Any = None,
        sparse_grad: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        only("Embedding", "sparse_grad", sparse_grad, False)
        self._kwargs = {"input_dim": input_dim, "output_dim": output_dim}
        self.weight = _weight(
            self, "weight", (input_dim, output_dim), weight_initializer, dtype=dtype
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any) -> Any:
        return F.Embedding(x, weight, name="fwd", **self._kwargs)


class Flatten(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Flatten(x)


class _Normalization(HybridBlock):
    def _add_affine(self, size: int, scale: bool, center: bool, gamma: Any, beta: Any) -> None:
        self.gamma = _weight(self, "gamma", (size,), gamma, grad_req="write" if scale else "null")
        self.beta = _weight(self, "beta", (size,), beta, grad_req="write" if center else "null")


class BatchNorm(_Normalization):
    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {
            "axis": axis,
            "eps": epsilon,
            "momentum": momentum,
            "fix_gamma": not scale,
            "use_global_stats": use_global_stats,
        }
        self._add_affine(in_channels, scale, center, gamma_initializer, beta_initializer)
        self.running_mean = _weight(
            self, "running_mean", (in_channels,), running_mean_initializer, differentiable=False
        )
        self.running_var = _weight(
            self, "running_var", (in_channels,), running_variance_initializer, differentiable=False
        )

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class LayerNorm(_Normalization):
    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis, self._epsilon = axis, epsilon
        self._add_affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(x, gamma, beta, axis=self._axis, eps=self._epsilon)


class InstanceNorm(LayerNorm):
    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, *args, **kwargs)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        y = F.InstanceNorm(x.swapaxes(1, self._axis), gamma, beta, eps=self._epsilon, name="fwd")
        return y.swapaxes(1, self._axis)


class GroupNorm(_Normalization):
    """As in MXNet 1.x, there is one scale and one shift for each group."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"num_groups": num_groups, "eps": epsilon}
        self._add_affine(num_groups, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(x, gamma, beta, **self._kwargs)


class Lambda(Block):
    def __init__(self, function: Any, prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = getattr(ndarray, function) if isinstance(function, str) else function

    def forward(self, *args: Any) -> Any:
        return self._function(*args)


class HybridLambda(HybridBlock):
    def __init__(self, function: Any, prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._takes_f = not isinstance(function, str)
        self._function = function if self._takes_f else getattr(symbol, function)

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return self._function(F, *args) if self._takes_f else self._function(*args)


class LeakyReLU(HybridBlock):
    def __init__(self, alpha: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha = alpha

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, slope=self._alpha, name="fwd")


class ELU(LeakyReLU):
    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(alpha, **kwargs)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="elu", slope=self._alpha)


class PReLU(HybridBlock):
    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.alpha = _weight(
            self, "alpha", (in_channels,), alpha_initializer or initializer.Constant(0.25)
        )

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, alpha, act_type="prelu", name="fwd")


class SELU(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class Swish(HybridBlock):
    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(self._beta * x)


offer(globals())
