"""Paddle's optimisers. Each holds one of ours."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import hybridize as hz
from hybridize import optim
from hybridize._autodiff.grads import read_gradient, write_gradient
from hybridize._errors import ArgumentError, DTypeError, GradientError
from hybridize._marks import trusted
from hybridize._ops import variables, write_through
from hybridize._ops.mode import eagerly, mode
from hybridize.compat._common import missing_name, offer, only, unknown_argument
from hybridize.compat.paddle import _views
from hybridize.compat.paddle._tensor import adopted, plain
from hybridize.compat.paddle.optimizer.lr import LRScheduler
from hybridize.compat.paddle.regularizer import L1Decay, L2Decay
from hybridize.optim._algorithms import _inputs, _RuleOptimizer
from hybridize.optim._rules import RMSpropRule, Rule

_GROUP_KEYS = ("params", "learning_rate", "weight_decay")
_BETAS = ("beta1", "beta2")


@trusted
def _add_l1(parameter: Any, coefficient: Any) -> None:
    if (grad := read_gradient(parameter)) is not None:
        decay = coefficient * hz.sign(plain(parameter).detach())
        write_gradient(parameter, plain(grad.value) + decay, grad.reached)


@trusted
def _pass_on(parameters: list[Any]) -> None:
    """Bring the views of updated parameters up to date."""
    if mode.trace is None and write_through.has_views():
        with hz.no_grad():
            for parameter in parameters:
                _views.passing_on(write_through.pass_on, parameter)


class Optimizer:
    _kind: Any
    # Our names for the state of one parameter, and Paddle's.
    _state_names: dict[str, str] = {}

    def _configure(
        self,
        learning_rate: Any,
        parameters: Any,
        weight_decay: Any,
        grad_clip: Any,
        **settings: Any,
    ) -> None:
        if not isinstance(learning_rate, int | float | LRScheduler):
            raise DTypeError(f"learning_rate is a float or an LRScheduler, not {learning_rate!r}.")
        self._learning_rate, self._weight_decay = learning_rate, weight_decay
        self._grad_clip, self._settings = grad_clip, settings
        self._inner: Any = None
        self._parameter_list: list[Any] = []
        self._l1: list[tuple[Any, float]] = []
        self._clipped: list[list[Any]] = []  # each group that the caller gave is clipped apart
        if isinstance(learning_rate, LRScheduler):
            learning_rate._optimizers.add(self)
        if parameters is not None:
            self._take(list(parameters))

    def _decay_of(self, parameter: Any, default: Any) -> Any:
        return getattr(parameter, "regularizer", None) or default

    def _take(self, items: Any) -> None:
        """Parameters that share a rate and a decay share one of our groups."""
        groups: dict[tuple[float, float, Any], list[Any]] = {}
        betas = self._settings.get("betas", ())
        known = (*_GROUP_KEYS, *_BETAS[: len(betas)])
        self._parameter_list, self._l1, self._clipped = [], [], []
        for given in items if items and isinstance(items[0], dict) else [{"params": items}]:
            for key in set(given) - set(known):
                raise unknown_argument("parameter group", key, known)
            own = tuple(map(given.get, _BETAS, betas))
            parameters = list(dict.fromkeys(given["params"]))
            self._parameter_list += parameters
            self._clipped.append(parameters)
            for parameter in parameters:
                scale = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
                decay = self._decay_of(parameter, given.get("weight_decay", self._weight_decay))
                if isinstance(decay, L1Decay):
                    self._l1.append((parameter, decay._coeff))
                    decay = 0.0
                decay = decay._coeff if isinstance(decay, L2Decay) else float(decay or 0)
                settings = (given.get("learning_rate", scale), decay, own)
                groups.setdefault(settings, []).append(parameter)
        listed = [
            {"params": p, "scale": scale, "weight_decay": decay} | ({"betas": own} if own else {})
            for (scale, decay, own), p in groups.items()
        ]
        self._inner = self._kind(listed, **self._settings)
        self._set_rate(self.get_lr())

    def _set_rate(self, rate: Any) -> None:
        for group in self._inner.param_groups if self._inner else ():
            group["lr"] = float(rate) * group["scale"]

    def _ours(self) -> Any:
        if self._inner is None:
            raise ArgumentError(
                "Outside static mode an optimiser needs parameters=model.parameters()."
            )
        return self._inner

    def get_lr(self) -> Any:
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else float(rate)

    def set_lr(self, value: Any) -> None:
        if isinstance(self._learning_rate, LRScheduler):
            raise ArgumentError("A schedule sets this optimiser's rate. Step the schedule instead.")
        self._learning_rate = float(value)
        self._set_rate(value)

    def step(self) -> None:
        for group in self._clipped if self._grad_clip is not None else ():
            self._grad_clip._clip([p for p in group if getattr(p, "need_clip", True)])
        for parameter, coefficient in self._l1:
            _add_l1(parameter, coefficient)
        self._ours().step()
        _pass_on(self._parameter_list)

    def clear_grad(self, set_to_zero: bool = True) -> None:
        self._ours().zero_grad(set_to_none=not set_to_zero)

    clear_gradients = clear_grad

    def minimize(
        self,
        loss: Any,
        startup_program: Any = None,
        parameters: Any = None,
        no_grad_set: Any = None,
        parameter_list: Any = None,
    ) -> Any:
        """In static mode, add a training step. Otherwise step, after `backward()`."""
        builder, chosen = variables.builder_of(loss), parameters or parameter_list
        if builder is None:
            only(
                "minimize outside static mode",
                "parameters",
                bool(chosen or no_grad_set),
                False,
                instead="the optimiser's own parameters=",
            )
            self.step()
            return None, [(p, p.grad) for p in self._parameter_list if p.grad is not None]
        program = builder.program
        if program._for_test or not loss.requires_grad:
            raise GradientError(
                "This loss cannot be trained: it is in a test clone, or has no parameters."
            )
        if self._inner is None or chosen or no_grad_set:
            given = (chosen or self._parameter_list or program.parameters(), no_grad_set or ())
            wanted, frozen = (
                [program.var(p) if isinstance(p, str) else p for p in part] for part in given
            )
            left_out = set(frozen)
            self._take([parameter for parameter in wanted if parameter not in left_out])
        with builder.active():
            self._inner.zero_grad()
            loss.backward()
            pairs = [(p, p.grad) for p in self._parameter_list]
            self.step()
        return [], [pair for pair in pairs if pair[1] is not None]

    def state_dict(self) -> Any:
        state: dict[str, Any] = {}
        with eagerly():
            for parameter, own in self._ours().state.items():
                for name, value in own.items():
                    state[self._key(parameter, name)] = adopted(value.clone())
        if isinstance(self._learning_rate, LRScheduler):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
        return state

    def _key(self, parameter: Any, name: Any) -> Any:
        return f"{parameter.name}_{self._state_names.get(name, name)}_0"

    def _saved_state(self, parameter: Any, names: Any, saved: Any) -> dict[str, hz.Tensor]:
        """All of a parameter's state under our names, or none of it."""
        keys = {name: self._key(parameter, name) for name in names}
        lacking = [key for key in keys.values() if key not in saved]
        if len(lacking) == len(keys):
            return {}
        if lacking:
            raise ArgumentError(
                f"The optimiser's state lacks {', '.join(lacking)}. Was it saved here?"
            )
        return {name: hz.as_tensor(plain(saved[key])) for name, key in keys.items()}

    def set_state_dict(self, state_dict: Any) -> None:
        """Entries are found by the parameters' names, as in Paddle."""
        inner = self._ours()
        with eagerly():
            loaded = {
                parameter: self._saved_state(parameter, inner._plan(group)[1], state_dict)
                for group in inner.param_groups
                for parameter in group["params"]
            }
            if not any(loaded.values()) and set(state_dict) - {"LR_Scheduler"}:
                raise ArgumentError(
                    "The state is for parameters with other names. "
                    "Build the model under paddle.utils.unique_name.guard(), both times."
                )
            for parameter, state in loaded.items():
                for name, value in state.items():
                    inner.state[parameter].setdefault(name, value.clone())._assign(value)
        if isinstance(self._learning_rate, LRScheduler):
            self._learning_rate.set_state_dict(state_dict["LR_Scheduler"])

    def __getattr__(self, name: Any) -> Any:
        raise missing_name(type(self).__name__, name, dir(type(self)))


class SGD(Optimizer):
    _kind = optim.SGD

    def __init__(
        self,
        learning_rate: Any = 0.001,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        self._configure(learning_rate, parameters, weight_decay, grad_clip)


class Momentum(Optimizer):
    _kind, _state_names = optim.SGD, {"momentum_buffer": "velocity"}

    def __init__(
        self,
        learning_rate: Any = 0.001,
        momentum: float = 0.9,
        parameters: Any = None,
        use_nesterov: bool = False,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        settings = {"momentum": momentum, "nesterov": bool(use_nesterov and momentum)}
        self._configure(learning_rate, parameters, weight_decay, grad_clip, **settings)


class Adam(Optimizer):
    _kind: Any = optim.Adam
    _state_names = {"exp_avg": "moment1", "exp_avg_sq": "moment2"}

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        *,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        settings = {"betas": (beta1, beta2), "eps": epsilon, "amsgrad": amsgrad}
        self._configure(learning_rate, parameters, weight_decay, grad_clip, **settings)


class AdamW(Adam):
    _kind = optim.AdamW

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-08,
        parameters: Any = None,
        weight_decay: float = 0.01,
        *,
        apply_decay_param_fun: Any = None,
        grad_clip: Any = None,
        amsgrad: bool = False,
        name: str | None = None,
    ) -> None:
        self._decays = apply_decay_param_fun or (lambda name: True)
        shared = (learning_rate, beta1, beta2, epsilon, parameters, weight_decay, grad_clip)
        super().__init__(*shared, amsgrad=amsgrad)

    def _decay_of(self, parameter: Any, default: Any) -> Any:
        regularizer = getattr(parameter, "regularizer", None)
        only("AdamW", "regularizer", regularizer, None, instead="weight_decay")
        return default if self._decays(parameter.name) else 0.0


class Adagrad(Optimizer):
    _kind, _state_names = optim.Adagrad, {"sum": "moment"}

    def __init__(
        self,
        learning_rate: Any,
        epsilon: float = 1e-06,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
    ) -> None:
        settings = {"eps": epsilon, "initial_accumulator_value": initial_accumulator_value}
        self._configure(learning_rate, parameters, weight_decay, grad_clip, **settings)


@dataclass(frozen=True)
class _RMSPropRule(RMSpropRule):
    """Paddle adds epsilon under the root, and its momentum includes the rate."""

    def formula(self, parameter: Any, grad: Any, state: Any, *factors: Any) -> Any:
        rate, epsilon, rho, share, momentum = factors
        square = state["square_avg"] = rho * state["square_avg"] + share * grad * grad
        if self.centered:
            mean = state["grad_avg"] = rho * state["grad_avg"] + share * grad
            square = square - mean * mean
        change = rate * grad / hz.sqrt(square + epsilon)
        if self.has_momentum:
            change = state["momentum_buffer"] = momentum * state["momentum_buffer"] + change
        return parameter - change


class _RMSProp(optim.RMSprop):
    def _rule(self, group: Any) -> Any:
        return _RMSPropRule(
            bool(group["weight_decay"]), False, bool(group["momentum"]), group["centered"]
        )


class RMSProp(Optimizer):
    _kind = _RMSProp

    def __init__(
        self,
        learning_rate: Any,
        rho: float = 0.95,
        epsilon: float = 1e-06,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        settings = {"alpha": rho, "eps": epsilon, "momentum": momentum, "centered": centered}
        self._configure(learning_rate, parameters, weight_decay, grad_clip, **settings)


@dataclass(frozen=True)
class _AdadeltaRule(Rule):
    name = "adadelta_update"

    @property
    def buffers(self) -> tuple[str, ...]:
        return ("_avg_squared_grad", "_avg_squared_update")

    def factors(self, step: Any, *settings: Any) -> Any:
        rate, decay, epsilon, rho = settings
        return decay, rate, epsilon, rho, 1 - rho

    def formula(self, parameter: Any, grad: Any, state: Any, *factors: Any) -> Any:
        rate, epsilon, rho, share = factors
        grads, updates = self.buffers
        state[grads] = rho * state[grads] + share * grad * grad
        change = hz.sqrt((state[updates] + epsilon) / (state[grads] + epsilon)) * grad
        state[updates] = rho * state[updates] + share * change * change
        return parameter - rate * change


class _Adadelta(_RuleOptimizer):
    def __init__(self, params: Any, eps: float, rho: float) -> None:
        super().__init__(params, {"lr": 1.0, "weight_decay": 0.0, "eps": eps, "rho": rho})

    def _rule(self, group: Any) -> Any:
        return _AdadeltaRule(bool(group["weight_decay"]), False)

    def _settings(self, group: Any) -> Any:
        return _inputs(group, "lr", "weight_decay", "eps", "rho")


class Adadelta(Optimizer):
    _kind = _Adadelta

    def __init__(
        self,
        learning_rate: Any = 0.001,
        epsilon: float = 1e-06,
        rho: float = 0.95,
        parameters: Any = None,
        weight_decay: Any = None,
        grad_clip: Any = None,
        name: str | None = None,
    ) -> None:
        self._configure(learning_rate, parameters, weight_decay, grad_clip, eps=epsilon, rho=rho)


offer(globals())
