"""`fluid.optimizer`: the same optimisers, with fluid's names for their arguments."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import (
    check_arguments,
    module_getattr,
)
from hybridize.compat.paddle import optimizer
from hybridize.compat.paddle._tensor import defined_in


class SGD(optimizer.SGD):
    def __init__(
        self,
        learning_rate: Any,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(learning_rate, parameter_list, regularization, grad_clip)


class Momentum(optimizer.Momentum):
    def __init__(
        self,
        learning_rate: Any,
        momentum: Any,
        parameter_list: Any = None,
        use_nesterov: bool = False,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, momentum, parameter_list, use_nesterov, regularization, grad_clip
        )


class Adam(optimizer.Adam):
    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate, beta1, beta2, epsilon, parameter_list, regularization, grad_clip
        )


class Adagrad(optimizer.Adagrad):
    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-06,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        super().__init__(
            learning_rate,
            epsilon,
            parameter_list,
            regularization,
            grad_clip,
            name,
            initial_accumulator_value,
        )


class RMSProp(optimizer.RMSProp):
    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1e-06,
        momentum: float = 0.0,
        centered: bool = False,
        parameter_list: Any = None,
        regularization: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            learning_rate,
            rho,
            epsilon,
            momentum,
            centered,
            parameter_list,
            regularization,
            grad_clip,
        )


SGDOptimizer, MomentumOptimizer, AdamOptimizer = SGD, Momentum, Adam
AdagradOptimizer, RMSPropOptimizer = Adagrad, RMSProp


check_arguments(globals())
__all__ = defined_in(globals())
__getattr__ = module_getattr(__name__)
