"""The built-in optimisers: their arguments, and the rule that each group's settings call for."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from hybridize._autodiff.grads import read_gradient
from hybridize._errors import ArgumentError, CaptureError
from hybridize._host.turns import Turn, Write
from hybridize._ir import dtypes
from hybridize._marks import changing, guarded, trusted
from hybridize._ops import checks, variables
from hybridize._ops.creation import as_tensor
from hybridize._ops.devices import beside
from hybridize._ops.mode import eagerly, enable_grad, mode, no_grad, outside_graph
from hybridize._ops.op import Array
from hybridize._ops.tensor import Tensor, array_of, set_array, wrap
from hybridize.optim._optimizer import Group, Optimizer, State
from hybridize.optim._rules import AdagradRule, AdamRule, RMSpropRule, Rule, SGDRule


class _RuleOptimizer(Optimizer):
    """An optimiser whose update is a `Rule`.

    PyTorch's `foreach`, `fused` and `capturable` choose an implementation there. They are accepted
    and change nothing.
    """

    def _rule(self, group: Group) -> Rule:
        raise NotImplementedError

    def _settings(self, group: Group) -> list[Any]:
        """The numbers that the rule takes. Capture makes them inputs of the graph."""
        raise NotImplementedError

    def _initial_value(self, group: Group) -> float:
        return 0.0

    @guarded
    def _plan(self, group: Group) -> tuple[Rule, tuple[str, ...]]:
        """The rule and the names of its state. Only a change in these needs a new graph."""
        rule = self._rule(group)
        return rule, ("step", *rule.buffers) if rule.buffers else ()

    @outside_graph
    def _create_state(self, group: Group, parameter: Tensor) -> None:
        state = self.state[parameter]
        for name in self._plan(group)[1]:
            if name in state:
                continue
            if name == "step":
                state[name] = wrap(np.zeros((), np.int64))
            else:
                value = self._initial_value(group)
                state[name] = beside(
                    wrap(np.full(parameter.shape, value, parameter.dtype)), parameter
                )
            variables.note_created(state[name])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Returns the loss that `closure` computes."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        updates = []
        for group in self.param_groups:
            rule, names = self._plan(group)
            settings = self._settings(group)
            if (builder := variables.builder_of()) is not None:
                settings = builder.live_numbers(self._settings, group)
            _check_plan(rule, settings)
            for parameter in group["params"]:
                if _may_have_gradient(parameter):
                    if names:
                        self._create_state(group, parameter)
                    state = [self.state[parameter][name] for name in names]
                    if builder is None and _is_imperative():
                        updates.append(_Update(rule, parameter, state, settings))
                    else:
                        _optimizer_step(rule, parameter, state, settings)
        if updates:
            _make_all(updates)
        return loss

    def _check_group(self, group: Group) -> None:
        for name, default in self.defaults.items():
            value = group[name]
            if name == "betas":
                group[name] = _betas(value)
            elif not isinstance(default, bool | np.bool_):
                group[name] = _setting(name, value)

    def _exported(self, state: State) -> State:
        # Capture creates state before it knows whether a gradient will come.
        with eagerly():
            return state if "step" in state and state["step"].item() else {}

    def _fits(self, name: str, shape: tuple[int, ...], parameter: Tensor) -> bool:
        return name == "step" or shape == parameter.shape

    def _imported(self, state: State) -> State:
        kept = {name: value for name, value in state.items() if value is not None}
        if kept:
            kept["step"] = np.asarray(kept.get("step", 1)).astype(np.int64).reshape(())
        return kept


@trusted
def _optimizer_step(
    rule: Rule, parameter: Tensor, state: Sequence[Tensor], settings: Sequence[Any]
) -> None:
    if (grad := read_gradient(parameter)) is not None:
        with no_grad():
            rule.update(parameter, grad, state, settings)


@trusted
def _is_imperative() -> bool:
    return mode.trace is None


class _Update:
    """One parameter's share of an imperative step. If interrupted, it can start again."""

    def __init__(
        self, rule: Rule, parameter: Tensor, state: Sequence[Tensor], settings: Sequence[Any]
    ) -> None:
        self.tensors = [parameter, *state]
        self._step = functools.partial(_optimizer_step, rule, parameter, state, settings)
        self.before: list[Array] = []

    def __call__(self) -> None:
        self.before = self.before or [array_of(tensor) for tensor in self.tensors]
        for tensor, array in zip(self.tensors, self.before, strict=True):
            set_array(tensor, array)
        self._step()

    def forget(self) -> None:
        self.before = []


def _make_all(updates: Sequence[_Update]) -> None:
    """An interrupted step is finished, since to undo it would take a copy of every weight."""
    writes: list[Write] = [write for update in updates for write in (update, update.forget)]
    # An interruption may leave a `no_grad` block half entered.
    for name in ("grad_enabled", "saved_grad_modes"):
        writes.append(functools.partial(setattr, mode, name, copy.copy(getattr(mode, name))))

    def begin(turn: Turn) -> None:
        turn.writes = writes

    Turn({id(tensor) for update in updates for tensor in update.tensors}).take(begin)


@trusted
def _check_plan(rule: Rule, settings: Sequence[Any]) -> None:
    """The rule was chosen before the graph ran, and the graph itself may have changed a setting."""
    for name, (setting, is_on) in rule.switches(*settings).items():
        message = f"{name} was turned on or off inside a graph. Change it outside the function."
        checks.check((as_tensor(setting, dtypes.float64) != 0) == is_on, CaptureError, message)


@trusted
def _may_have_gradient(parameter: Tensor) -> bool:
    return read_gradient(parameter) is not None


def _inputs(group: Group, *names: str) -> list[Any]:
    return [changing(group, name) for name in names]


def _setting(name: str, value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ArgumentError(f"{name} must be a number, not {value!r}.") from None
    if not number >= 0:
        raise ArgumentError(f"{name} must be zero or more, not {value!r}.")
    return number


def _betas(betas: Any) -> tuple[float, ...]:
    numbers = [_setting("betas", beta) for beta in betas] if isinstance(betas, Iterable) else []
    if len(numbers) != 2 or max(numbers) >= 1:
        raise ArgumentError(f"betas must be two numbers from 0 to below 1, not {betas!r}.")
    return tuple(numbers)


class SGD(_RuleOptimizer):
    """Stochastic gradient descent, with momentum if asked."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
    ) -> None:
        numbers = {"momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        flags = {"nesterov": bool(nesterov), "maximize": bool(maximize)}
        super().__init__(params, {"lr": lr, **numbers, **flags})

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ArgumentError("nesterov=True needs a momentum above zero and no dampening.")

    def _rule(self, group: Group) -> Rule:
        decays, has_momentum = bool(group["weight_decay"]), bool(group["momentum"])
        return SGDRule(decays, group["maximize"], has_momentum, group["nesterov"])

    def _settings(self, group: Group) -> list[Any]:
        return _inputs(group, "lr", "weight_decay", "momentum", "dampening")

    def _exported(self, state: State) -> State:
        # In PyTorch's layout, having a buffer is what says that a step was taken.
        return {name: value for name, value in super()._exported(state).items() if name != "step"}


class Adam(_RuleOptimizer):
    """Adam (Kingma and Ba, 2015). Weight decay joins the gradient, unless it is decoupled."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
    ) -> None:
        numbers = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        flags = {
            "amsgrad": bool(amsgrad),
            "maximize": bool(maximize),
            "decoupled_weight_decay": bool(decoupled_weight_decay),
        }
        super().__init__(params, {**numbers, **flags})

    def _rule(self, group: Group) -> Rule:
        decays, decoupled = bool(group["weight_decay"]), group["decoupled_weight_decay"]
        return AdamRule(decays, group["maximize"], group["amsgrad"], decoupled)

    def _settings(self, group: Group) -> list[Any]:
        return [*_inputs(group, "lr", "weight_decay", "eps"), *changing(group, "betas")]


class AdamW(Adam):
    """Adam with weight decay applied to the parameter itself (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
    ) -> None:
        shared = (params, lr, betas, eps, weight_decay, amsgrad)
        super().__init__(*shared, maximize=maximize, decoupled_weight_decay=True)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        group["decoupled_weight_decay"] = True  # also after loading the state dict of an Adam


class RMSprop(_RuleOptimizer):
    """Divides each gradient by a moving root mean square of the earlier ones."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        numbers = {"alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        flags = {"centered": bool(centered), "maximize": bool(maximize)}
        super().__init__(params, {"lr": lr, **numbers, **flags})

    def _rule(self, group: Group) -> Rule:
        decays, has_momentum = bool(group["weight_decay"]), bool(group["momentum"])
        return RMSpropRule(decays, group["maximize"], has_momentum, bool(group["centered"]))

    def _settings(self, group: Group) -> list[Any]:
        return _inputs(group, "lr", "weight_decay", "eps", "alpha", "momentum")


class Adagrad(_RuleOptimizer):
    """Divides each gradient by the root of the sum of all squared gradients so far."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
    ) -> None:
        numbers = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "weight_decay": weight_decay}
        numbers["initial_accumulator_value"] = initial_accumulator_value
        super().__init__(params, {**numbers, "maximize": bool(maximize)})

    def _rule(self, group: Group) -> Rule:
        return AdagradRule(bool(group["weight_decay"]), group["maximize"])

    def _settings(self, group: Group) -> list[Any]:
        return _inputs(group, "lr", "weight_decay", "eps", "lr_decay")

    def _initial_value(self, group: Group) -> float:
        return float(group["initial_accumulator_value"])
