"""The base of the learning-rate schedules, and the schedules that are made of others."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from hybridize._errors import ArgumentError, DTypeError, UnsupportedError
from hybridize.optim._optimizer import Optimizer


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """One value for each parameter group, from one for all or from a list."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    require(len(values) == count, f"{name} has {len(values)} values for {count} parameter groups.")
    return values


def checked(optimizer: Any) -> Optimizer:
    if not isinstance(optimizer, Optimizer):
        raise DTypeError(f"A schedule needs an optimiser, not a {type(optimizer).__name__}.")
    return optimizer


class LRScheduler:
    """Sets each group's "lr" at every `step()`. A subclass defines `get_lr`."""

    # What a state dict leaves out, because the constructor supplies it again.
    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self.optimizer = checked(optimizer)
        for group in optimizer.param_groups:
            require(
                last_epoch == -1 or "initial_lr" in group,
                "last_epoch resumes a schedule, so load the optimiser's state dict first.",
            )
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._begin()

    def _begin(self) -> None:
        self._is_initial = True
        self.step()
        self._is_initial = False

    def _restart(self) -> None:
        """Go back to the first step, taking the present rates as the initial ones."""
        self.last_epoch = -1
        self._begin()

    def get_lr(self) -> list[float]:
        """The rates for `last_epoch`."""
        raise UnsupportedError(f"{type(self).__name__} must define get_lr().")

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        # A group that was added after the schedule keeps its own rate.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = float(rate)
        self._last_lr = self._rates()

    def step(self) -> None:
        """Advance by one. Call it after the optimiser's step."""
        self.last_epoch += 1
        self._set_rates(self.get_lr())

    def get_last_lr(self) -> list[float]:
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        return copy.deepcopy({k: v for k, v in vars(self).items() if k not in self._unsaved})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the position in the schedule. The rates are in the optimiser's state dict."""
        kept = {k: v for k, v in state_dict.items() if k not in self._unsaved}
        vars(self).update(copy.deepcopy(kept))


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        require(len(schedulers) > 0, f"{name} needs at least one schedule.")
        self.optimizer = checked(optimizer or schedulers[0].optimizer)
        for scheduler in schedulers:
            require(scheduler.optimizer is self.optimizer, f"{name} needs one optimiser for all.")
            require(hasattr(scheduler, "base_lrs"), f"{name} has no metric for ReduceLROnPlateau.")
        self._schedulers = list(schedulers)
        self.base_lrs = schedulers[0].base_lrs
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved = state_dict.get("_schedulers", ())
        require(len(saved) == len(self._schedulers), "The saved schedule has other parts.")
        super().load_state_dict(state_dict)
        for scheduler, state in zip(self._schedulers, saved, strict=True):
            scheduler.load_state_dict(state)


class SequentialLR(_Combined):
    """Runs one schedule after another, changing at `milestones`: a warm-up, then a decay."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        count = len(schedulers) - 1
        require(len(milestones) == count, f"{count + 1} schedules need {count} milestones.")
        self._milestones = list(milestones)
        self._restart()
        for _ in range(last_epoch + 1):
            self.step()

    def _restart(self) -> None:
        self.last_epoch = 0
        self._start(self._milestones.count(0))  # a part of no steps is passed over

    def _start(self, index: int) -> None:
        """Begin a part from the initial rates, whatever the other parts did to them."""
        self._set_rates(self.base_lrs)
        self._schedulers[index]._restart()
        self._last_lr = self._rates()

    def step(self) -> None:
        self.last_epoch += 1
        # A loop, not an index computed from the step, so that it can be captured.
        for index, scheduler in enumerate(self._schedulers):
            if index == len(self._milestones) or self.last_epoch < self._milestones[index]:
                if index and self._milestones[index - 1] == self.last_epoch:
                    self._start(index)
                else:
                    scheduler.step()
                break
        self._last_lr = self._rates()


class ChainedScheduler(_Combined):
    """Steps all its schedules each time, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def step(self) -> None:
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()

    def _restart(self) -> None:
        for scheduler in self._schedulers:
            scheduler._restart()
