"""Learning-rate schedules, with PyTorch's names, arguments and values.

Most work from the group's present rate, so schedules chain and a rate set by hand carries on.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hybridize._namespace import publish
from hybridize.optim._optimizer import Optimizer
from hybridize.optim._scheduler import (
    ChainedScheduler,
    LRScheduler,
    SequentialLR,
    checked,
    per_group,
    require,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
publish(globals(), {".*LR": "Write the schedule as a function of the step, for LambdaLR."})

_Factor = Callable[[int], float]


def _cosine(fraction: float) -> float:
    """Falls from 1 to 0 as the fraction goes from 0 to 1."""
    return (1 + math.cos(math.pi * fraction)) / 2


class _Scaling(LRScheduler):
    """Multiplies the present rates by a factor at each step."""

    def _factor(self, epoch: int) -> float:
        raise NotImplementedError

    def get_lr(self) -> list[float]:
        # A resumed optimiser already holds the rate of this step.
        resumed = self._is_initial and self.last_epoch > 0
        factor = 1.0 if resumed else self._factor(self.last_epoch)
        return [rate * factor for rate in self._rates()]


class StepLR(_Scaling):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        require(step_size > 0, f"step_size must be positive, not {step_size}.")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch > 0 and epoch % self.step_size == 0 else 1.0


class MultiStepLR(_Scaling):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        listed = [int(milestone) for milestone in milestones]
        self.milestones = {milestone: listed.count(milestone) for milestone in listed}
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma ** sum(n * (epoch == at) for at, n in self.milestones.items())


class ExponentialLR(_Scaling):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        return self.gamma if epoch > 0 else 1.0


class ConstantLR(_Scaling):
    """Holds the rate at `factor` times its value for `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(0 < factor <= 1, f"factor must be above 0 and at most 1, not {factor}.")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if epoch == 0:
            return self.factor
        return 1 / self.factor if epoch == self.total_iters else 1.0


class LinearLR(_Scaling):
    """Moves the rate's factor from `start_factor` to `end_factor` in a line: a warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        require(0 < start_factor <= 1, f"start_factor must be in (0, 1], not {start_factor}.")
        require(0 <= end_factor <= 1, f"end_factor must be in [0, 1], not {end_factor}.")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if epoch == 0:
            return self.start_factor
        if epoch > self.total_iters:
            return 1.0
        rise = self.end_factor - self.start_factor
        return 1 + rise / (self.total_iters * self.start_factor + (epoch - 1) * rise)


class PolynomialLR(_Scaling):
    """Lets the rate fall to zero over `total_iters` steps, as a power of the share that is left."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _factor(self, epoch: int) -> float:
        if epoch == 0 or epoch > self.total_iters:
            return 1.0
        left = self.total_iters - epoch
        return float((left / (left + 1)) ** self.power)


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`. State dicts leave the functions out."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self, optimizer: Optimizer, lr_lambda: _Factor | Sequence[_Factor], last_epoch: int = -1
    ) -> None:
        self.lr_lambdas = per_group("lr_lambda", lr_lambda, checked(optimizer))
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * function(self.last_epoch) for base, function in pairs]


class MultiplicativeLR(LambdaLR):
    """Multiplies the present rate by `lr_lambda(step)`."""

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        pairs = zip(self._rates(), self.lr_lambdas, strict=False)
        return [rate * function(self.last_epoch) for rate, function in pairs]


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine from the initial rate to `eta_min` in `T_max` steps."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        require(T_max > 0, f"T_max must be positive, not {T_max}.")
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._is_initial:
            return self._rates()
        epoch, floor = self.last_epoch, self.eta_min
        now = _cosine(epoch / self.T_max)
        # At the bottom of the curve the present rate no longer says what its scale is.
        if (epoch - 1 - self.T_max) % (2 * self.T_max) == 0:
            pairs = zip(self._rates(), self.base_lrs, strict=False)
            return [rate + (base - floor) * now for rate, base in pairs]
        ratio = now / _cosine((epoch - 1) / self.T_max)
        return [floor + (rate - floor) * ratio for rate in self._rates()]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`: one of `T_0` steps, then each `T_mult` times as long."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        require(T_0 > 0 and T_mult >= 1, f"T_0 and T_mult must be 1 or more: {T_0}, {T_mult}.")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self._position: float = last_epoch
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Advance by one or, for a step within an epoch, go to a fractional `epoch`."""
        if epoch is None:
            self._position = self.last_epoch + 1.0 + self._position % 1
        else:
            require(epoch >= 0, f"epoch must be zero or more, not {epoch}.")
            self._position = float(epoch)
        self.last_epoch = math.floor(self._position)
        self._set_rates(self.get_lr())

    def get_lr(self) -> list[float]:
        length = self.T_0
        position = self._position % length if self.T_mult == 1 else self._position
        while position >= length:
            position, length = position - length, length * self.T_mult
        share = _cosine(position / length)
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and falls far below the start, while momentum does the opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self.total_steps = total = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        require(total > 0, "OneCycleLR needs total_steps, or epochs and steps_per_epoch.")
        require(0 <= pct_start <= 1, f"pct_start must be from 0 to 1, not {pct_start}.")
        require(anneal_strategy in ("cos", "linear"), 'anneal_strategy is "cos" or "linear".')
        require(
            bool({"momentum", "betas"} & set(checked(optimizer).defaults)) or not cycle_momentum,
            f"{type(optimizer).__name__} has no momentum. Pass cycle_momentum=False.",
        )
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum
        peak = pct_start * total - 1
        self.corners = [0.0, peak, *[2 * peak] * three_phase, total - 1.0]
        self.rates, self.momenta = [], []
        for group, top, low, high in zip(
            optimizer.param_groups,
            per_group("max_lr", max_lr, optimizer),
            per_group("base_momentum", base_momentum, optimizer),
            per_group("max_momentum", max_momentum, optimizer),
            strict=True,
        ):
            start = group["initial_lr"] = top / div_factor
            self.rates.append([start, top, *[start] * three_phase, start / final_div_factor])
            self.momenta.append([high, low, *[high] * three_phase, high])
        super().__init__(optimizer, last_epoch)

    def _between(self, values: Sequence[float]) -> float:
        phase = 0
        while phase < len(self.corners) - 2 and self.last_epoch > self.corners[phase + 1]:
            phase += 1
        start, end = self.corners[phase : phase + 2]
        done = (self.last_epoch - start) / (end - start) if end != start else 1.0
        left = _cosine(done) if self.anneal_strategy == "cos" else 1 - done
        return values[phase + 1] + (values[phase] - values[phase + 1]) * left

    def get_lr(self) -> list[float]:
        return [self._between(rates) for rates in self.rates]

    def step(self) -> None:
        require(
            self.last_epoch < self.total_steps,
            f"OneCycleLR has used its {self.total_steps} steps. Give it a larger total.",
        )
        super().step()
        if not self.cycle_momentum:
            return
        for group, momenta in zip(self.optimizer.param_groups, self.momenta, strict=False):
            if "betas" in group:
                group["betas"] = (self._between(momenta), group["betas"][1])
            else:
                group["momentum"] = self._between(momenta)


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has not improved for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        require(factor < 1, f"factor must be below 1, not {factor}.")
        require(mode in ("min", "max"), f'mode is "min" or "max", not {mode!r}.')
        require(threshold_mode in ("rel", "abs"), 'threshold_mode is "rel" or "abs".')
        self.optimizer = checked(optimizer)
        self.mode, self.factor, self.patience, self.eps = mode, factor, patience, eps
        self.threshold, self.threshold_mode, self.cooldown = threshold, threshold_mode, cooldown
        self.min_lrs = per_group("min_lr", min_lr, optimizer)
        self.best = math.inf if mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = self.last_epoch = 0
        self._last_lr = self._rates()

    def _is_better(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def _reduced(self, rate: float, floor: float) -> float:
        lower = max(rate * self.factor, floor)
        return lower if rate - lower > self.eps else rate

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        metric = float(metrics)
        self.last_epoch += 1
        if self._is_better(metric):
            self.best, self.num_bad_epochs = metric, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            rates = [self._reduced(*pair) for pair in zip(rates, self.min_lrs, strict=False)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)
