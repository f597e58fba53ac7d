"""Learning-rate schedules. Each is made first and then given to an optimiser."""

from __future__ import annotations

import bisect
import math
import weakref
from typing import Any

from hybridize._errors import UnsupportedError
from hybridize.compat._common import publish


class LRScheduler:
    """A subclass defines `get_lr` from `base_lr` and `last_epoch`."""

    def __init__(
        self, learning_rate: Any = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.base_lr = self.last_lr = float(learning_rate)
        self.last_epoch, self.verbose = last_epoch, verbose
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.step()

    def __call__(self) -> Any:
        return self.last_lr

    def get_lr(self) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define get_lr().")

    def step(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._publish(self.get_lr())
        if self.verbose:
            name = type(self).__name__
            print(f"Epoch {self.last_epoch}: {name} set learning rate to {self.last_lr}.")

    def _publish(self, rate: Any) -> None:
        self.last_lr = rate
        for optimizer in self._optimizers:
            optimizer._set_rate(rate)

    def state_dict(self) -> Any:
        return {"last_epoch": self.last_epoch, "last_lr": self.last_lr}

    def set_state_dict(self, state_dict: Any) -> None:
        self.last_epoch = int(state_dict["last_epoch"])
        self._publish(float(state_dict["last_lr"]))


class LambdaDecay(LRScheduler):
    def __init__(
        self, learning_rate: Any, lr_lambda: Any, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> Any:
        return self.base_lr * self.lr_lambda(self.last_epoch)


class StepDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: Any,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> Any:
        return self.base_lr * self.gamma ** (self.last_epoch // self.step_size)


class MultiStepDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: Any,
        milestones: Any,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.milestones, self.gamma = milestones, gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> Any:
        return self.base_lr * self.gamma ** bisect.bisect(self.milestones, self.last_epoch)


class PiecewiseDecay(LRScheduler):
    def __init__(
        self, boundaries: Any, values: Any, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.boundaries, self.values = boundaries, values
        super().__init__(0.1, last_epoch, verbose)

    def get_lr(self) -> Any:
        return self.values[bisect.bisect(self.boundaries, self.last_epoch)]


class ExponentialDecay(LRScheduler):
    def __init__(
        self, learning_rate: Any, gamma: Any, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.gamma = gamma
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> Any:
        return self.base_lr * self.gamma**self.last_epoch


class NaturalExpDecay(ExponentialDecay):
    def get_lr(self) -> Any:
        return self.base_lr * math.exp(-self.gamma * self.last_epoch)


class InverseTimeDecay(ExponentialDecay):
    def get_lr(self) -> Any:
        return self.base_lr / (1 + self.gamma * self.last_epoch)


class NoamDecay(LRScheduler):
    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: Any = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.d_model, self.warmup_steps = d_model, warmup_steps
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> Any:
        rising, falling = self.warmup_steps**-1.5 * self.last_epoch, max(self.last_epoch, 1) ** -0.5
        return self.base_lr * self.d_model**-0.5 * min(rising, falling)


class CosineAnnealingDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: Any,
        T_max: Any,
        eta_min: int = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> Any:
        share = (1 + math.cos(math.pi * self.last_epoch / self.T_max)) / 2
        return self.eta_min + (self.base_lr - self.eta_min) * share


class PolynomialDecay(LRScheduler):
    def __init__(
        self,
        learning_rate: Any,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.decay_steps, self.end_lr, self.power, self.cycle = decay_steps, end_lr, power, cycle
        super().__init__(learning_rate, last_epoch, verbose)

    def get_lr(self) -> Any:
        rounds = max(math.ceil(self.last_epoch / self.decay_steps), 1) if self.cycle else 1
        left = max(1 - self.last_epoch / (self.decay_steps * rounds), 0)
        return (self.base_lr - self.end_lr) * left**self.power + self.end_lr


class LinearWarmup(LRScheduler):
    def __init__(
        self,
        learning_rate: Any,
        warmup_steps: int,
        start_lr: Any,
        end_lr: Any,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        self.learning_rate, self.warmup_steps, self.end_lr = learning_rate, warmup_steps, end_lr
        super().__init__(start_lr, last_epoch, verbose)

    def get_lr(self) -> Any:
        if self.last_epoch < self.warmup_steps:
            return self.base_lr + (self.end_lr - self.base_lr) * self.last_epoch / self.warmup_steps
        if not isinstance(self.learning_rate, LRScheduler):
            return self.learning_rate
        self.learning_rate.step(self.last_epoch - self.warmup_steps)
        return self.learning_rate()


__getattr__, __dir__ = publish(globals())
