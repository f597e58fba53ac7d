"""Learning rates as functions of the number of updates."""

from __future__ import annotations

import math
from typing import Any

from hybridize._errors import UnsupportedError
from hybridize.compat._common import only, publish


class LRScheduler:
    def __init__(
        self,
        base_lr: float = 0.01,
        warmup_steps: int = 0,
        warmup_begin_lr: float = 0,
        warmup_mode: str = "linear",
    ) -> None:
        only("LRScheduler", "warmup_mode", warmup_mode, "linear", "constant")
        self.base_lr = self.warmup_final_lr = base_lr
        self.warmup_steps, self.warmup_begin_lr = warmup_steps, warmup_begin_lr
        self.warmup_mode = warmup_mode

    def get_warmup_lr(self, num_update: int) -> float:
        done = num_update / self.warmup_steps if self.warmup_mode == "linear" else 0
        return self.warmup_begin_lr + (self.warmup_final_lr - self.warmup_begin_lr) * done

    def __call__(self, num_update: int) -> float:
        is_warming = num_update < self.warmup_steps
        return self.get_warmup_lr(num_update) if is_warming else self._rate(num_update)

    def _rate(self, num_update: int) -> float:
        raise UnsupportedError(f"{type(self).__name__} must define __call__(num_update).")


class FactorScheduler(LRScheduler):
    def __init__(
        self,
        step: int,
        factor: float = 1,
        stop_factor_lr: float = 1e-8,
        base_lr: float = 0.01,
        **warmup: Any,
    ) -> None:
        super().__init__(base_lr, **warmup)
        self.step, self.factor, self.stop_factor_lr = step, factor, stop_factor_lr

    def _rate(self, num_update: int) -> float:
        return max(
            self.base_lr * self.factor ** (max(num_update - 1, 0) // self.step), self.stop_factor_lr
        )


class MultiFactorScheduler(LRScheduler):
    def __init__(
        self, step: list[int], factor: float = 1, base_lr: float = 0.01, **warmup: Any
    ) -> None:
        super().__init__(base_lr, **warmup)
        self.step, self.factor = step, factor

    def _rate(self, num_update: int) -> float:
        return self.base_lr * self.factor ** sum(num_update > step for step in self.step)


class PolyScheduler(LRScheduler):
    """As in MXNet, it decays from its own `base_lr`, whatever the optimizer's rate."""

    def __init__(
        self,
        max_update: int,
        base_lr: float = 0.01,
        pwr: float = 2,
        final_lr: float = 0,
        **warmup: Any,
    ) -> None:
        super().__init__(base_lr, **warmup)
        self.max_update, self.power, self.final_lr = max_update, pwr, final_lr

    def _left(self, done: float) -> float:
        return (1 - done) ** self.power

    def _rate(self, num_update: int) -> float:
        done = min((num_update - self.warmup_steps) / (self.max_update - self.warmup_steps), 1)
        return self.final_lr + (self.warmup_final_lr - self.final_lr) * self._left(done)


class CosineScheduler(PolyScheduler):
    def __init__(
        self, max_update: int, base_lr: float = 0.01, final_lr: float = 0, **warmup: Any
    ) -> None:
        super().__init__(max_update, base_lr, final_lr=final_lr, **warmup)

    def _left(self, done: float) -> float:
        return (1 + math.cos(math.pi * done)) / 2


__getattr__, __dir__ = publish(globals())
