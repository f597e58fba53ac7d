"""MXNet's optimisers, as settings of hybridize's update rules wherever those can express them."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize._autodiff.grads import Gradient
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._ops import Tensor
from hybridize.compat._common import publish, unknown_argument
from hybridize.compat.mxnet._registry import Registry
from hybridize.optim._rules import AdagradRule, AdamRule, SGDRule

_KINDS = Registry("mxnet.optimizer")
create = _KINDS.create
State = list[Tensor]  # the step count, then the buffers


class Optimizer:
    _buffers = 0

    def __init__(
        self,
        learning_rate: float | None = None,
        wd: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        lr_scheduler: Any = None,
        multi_precision: bool = False,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            own = [key for key in vars(self) if not key.startswith("_")]
            raise unknown_argument(
                type(self).__name__,
                name,
                ["learning_rate", "wd", "rescale_grad", "clip_gradient", "lr_scheduler", *own],
            )
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.wd, self.rescale_grad, self.clip_gradient = wd, rescale_grad, clip_gradient
        self.lr_scheduler, self.num_update = lr_scheduler, 0

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise ArgumentError("This optimizer's lr_scheduler sets its rate. Change that instead.")
        self.lr = lr

    def _new_state(self, weight: Tensor) -> State:
        return [
            hz.zeros((), dtype=hz.int64),
            *(hz.zeros_like(weight) for _ in range(self._buffers)),
        ]

    def _clipped(self, grad: Tensor) -> Tensor:
        limit = self.clip_gradient
        return grad if limit is None or limit < 0 else hz.clip(grad, -limit, limit)

    def _update(self, weight: Tensor, grad: Tensor, state: State, lr: float, wd: float) -> None:
        """Change the weight and its state. The gradient has been rescaled but not clipped."""
        raise UnsupportedError(
            f"The adapter cannot run {type(self).__name__}, an optimizer of your own. Use one of "
            f"{list(_KINDS)}, or update the parameters' data() yourself."
        )


def _decayed(grad: Tensor, weight: Tensor, wd: float) -> Tensor:
    return grad + wd * weight if wd else grad


@_KINDS.register
class SGD(Optimizer):
    _nesterov = False

    def __init__(self, momentum: float = 0.0, lazy_update: bool = True, **kwargs: Any) -> None:
        self.momentum, self._buffers = momentum, int(momentum != 0)
        super().__init__(**kwargs)

    def _update(self, weight: Tensor, grad: Tensor, state: State, lr: float, wd: float) -> None:
        # MXNet's velocity includes the rate, which matters once the rate changes.
        change = Gradient(lr * _decayed(self._clipped(grad), weight, wd))
        rule = SGDRule(False, False, bool(self._buffers), self._nesterov)
        rule.update(weight, change, state, (1.0, 0.0, self.momentum, 0.0))


@_KINDS.register
class NAG(SGD):
    _nesterov = True

    def _update(self, weight: Tensor, grad: Tensor, state: State, lr: float, wd: float) -> None:
        before = weight.detach()
        super()._update(weight, grad, state, lr, wd)
        if wd and self.momentum:
            # MXNet's kernel decays the velocity by the weight that it has just written.
            state[1] += lr * wd * (weight - before)


@_KINDS.register
class Adam(Optimizer):
    _buffers = 2

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        lazy_update: bool = True,
        **kwargs: Any,
    ) -> None:
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon
        super().__init__(learning_rate, **kwargs)

    def _update(self, weight: Tensor, grad: Tensor, state: State, lr: float, wd: float) -> None:
        # MXNet adds epsilon before it corrects the bias of the second moment.
        epsilon = self.epsilon / math.sqrt(1 - self.beta2 ** (int(state[0]) + 1))
        change = Gradient(self._clipped(_decayed(grad, weight, wd)))
        AdamRule(False, False, False, False).update(
            weight, change, state, (lr, 0.0, epsilon, self.beta1, self.beta2)
        )


@_KINDS.register
class AdaGrad(Optimizer):
    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        self.eps = eps
        super().__init__(**kwargs)

    def _new_state(self, weight: Tensor) -> State:
        # MXNet's epsilon is under the root, which is the same as starting the sum from it.
        return [*super()._new_state(weight), hz.full_like(weight, self.eps)]

    def _update(self, weight: Tensor, grad: Tensor, state: State, lr: float, wd: float) -> None:
        weight *= 1 - lr * wd
        AdagradRule(False, False).update(
            weight, Gradient(self._clipped(grad)), state, (lr, 0.0, 0.0, 0.0)
        )


@_KINDS.register
class RMSProp(Optimizer):
    """Its epsilon is under the root, which `hz.optim.RMSprop` cannot express."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        **kwargs: Any,
    ) -> None:
        self.gamma1, self.gamma2, self.epsilon, self.centered = gamma1, gamma2, epsilon, centered
        self._buffers = 3 if centered else 1
        super().__init__(learning_rate, **kwargs)

    def _update(self, weight: Tensor, grad: Tensor, state: State, lr: float, wd: float) -> None:
        grad, share = self._clipped(_decayed(grad, weight, wd)), 1 - self.gamma1
        state[0] += 1
        state[1] += share * (grad * grad - state[1])
        if self.centered:
            state[2] += share * (grad - state[2])
            spread = hz.sqrt(state[1] - state[2] * state[2] + self.epsilon)
            state[3] = self.gamma2 * state[3] + lr * grad / spread
            weight -= state[3]
        else:
            weight -= lr * grad / hz.sqrt(state[1] + self.epsilon)


@_KINDS.register
class AdaDelta(Optimizer):
    _buffers = 2

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        self.rho, self.epsilon = rho, epsilon
        super().__init__(**kwargs)

    def _update(self, weight: Tensor, grad: Tensor, state: State, lr: float, wd: float) -> None:
        grad = self._clipped(grad)
        state[0] += 1
        state[1] += (1 - self.rho) * (grad * grad - state[1])
        change = hz.sqrt((state[2] + self.epsilon) / (state[1] + self.epsilon)) * grad
        state[2] += (1 - self.rho) * (change * change - state[2])
        weight -= _decayed(change, weight, wd)


__getattr__, __dir__ = publish(globals(), also="create")
