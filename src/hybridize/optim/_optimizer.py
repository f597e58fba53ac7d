"""`Optimizer`: parameter groups, per-parameter state and state dicts."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, DTypeError, ShapeError, UnsupportedError
from hybridize._ops import creation, variables
from hybridize._ops.devices import beside
from hybridize._ops.tensor import Tensor
from hybridize.nn._parameter import clear_gradient

Group = dict[str, Any]
State = dict[str, Any]


def _ordered(params: Any) -> list[Any]:
    if isinstance(params, set | frozenset):
        raise DTypeError("A set has no order that a checkpoint could rely on. Pass a list.")
    if isinstance(params, Tensor) or not isinstance(params, Iterable):
        raise DTypeError(
            f"An optimiser takes tensors or groups of them, not one {type(params).__name__}. "
            "Pass model.parameters() or a list."
        )
    return list(params)


class Optimizer:
    """Base of the optimisers. A subclass defines `step` from `param_groups` and `state`."""

    def __init__(self, params: Iterable[Any], defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        items = _ordered(params)
        if not items:
            raise ArgumentError("The optimiser got no parameters. Is their iterator used up?")
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Add parameters, under "params", with any settings that differ from the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise DTypeError('A parameter group is a dict, such as {"params": [...], "lr": 0.1}.')
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else _ordered(given)
        group = {**param_group, "params": params}
        if params and all(isinstance(item, tuple) for item in params):
            group["param_names"], group["params"] = map(list, zip(*params, strict=True))
        self._check_parameters(group["params"])
        for name, default in self.defaults.items():
            group.setdefault(name, default)
        self._check_group(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check_parameters(self, params: list[Any]) -> None:
        seen = set(map(id, self._parameters()))
        for parameter in params:
            if not isinstance(parameter, Tensor):
                kind = type(parameter).__name__
                raise DTypeError(f"An optimiser updates tensors, not a {kind}. Pass parameters().")
            if not parameter.is_leaf:
                raise ArgumentError(
                    "A tensor computed from others gets no .grad, so it cannot be optimised. "
                    "Make it with hz.tensor(value, requires_grad=True)."
                )
            if id(parameter) in seen:
                raise ArgumentError(f"A parameter ({parameter.type}) is listed twice. Remove one.")
            seen.add(id(parameter))

    def _check_group(self, group: Group) -> None:
        """Reject or normalise the settings of a new or loaded group."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise UnsupportedError(f"{type(self).__name__} must define step().")

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. With `set_to_none=False`, those that exist become zeros."""
        for group in self.param_groups:
            for parameter in group["params"]:
                clear_gradient(parameter, set_to_none)

    def minimize(self, loss: Tensor) -> None:
        """One step down the gradient of `loss` alone: `zero_grad`, `backward`, `step`."""
        if (builder := variables.builder_of(loss)) is not None:
            builder.minimize(self, loss)
            return
        self.zero_grad()
        loss.backward()
        self.step()

    # State dicts.

    def _exported(self, state: State) -> State:
        return state

    def _imported(self, state: State) -> State:
        return state

    def _fits(self, name: str, shape: tuple[int, ...], parameter: Tensor) -> bool:
        """Whether saved state of this shape can belong to the parameter."""
        return True

    def state_dict(self) -> dict[str, Any]:
        """The settings and state as they are now, in PyTorch's layout."""
        numbers = {id(parameter): n for n, parameter in enumerate(self._parameters())}
        states = {
            numbers[id(parameter)]: {name: _copied(value) for name, value in state.items()}
            for parameter in self._parameters()
            if (state := self._exported(self.state.get(parameter, {})))
        }
        groups = [
            copy.deepcopy({**group, "params": [numbers[id(p)] for p in group["params"]]})
            for group in self.param_groups
        ]
        return {"state": states, "param_groups": groups}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore a `state_dict`, ours or PyTorch's. One that does not fit changes nothing."""
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise ArgumentError('An optimiser\'s state dict has "state" and "param_groups".')
        saved_groups = state_dict["param_groups"]
        groups = self._loaded_groups(saved_groups)
        numbers = [number for group in saved_groups for number in group["params"]]
        states = {
            parameter: self._loaded_state(parameter, state_dict["state"].get(number, {}))
            for number, parameter in zip(numbers, self._parameters(), strict=True)
        }
        for group, loaded in zip(self.param_groups, groups, strict=True):
            group.clear()
            group.update(loaded)
        self.state.clear()
        self.state.update({parameter: state for parameter, state in states.items() if state})

    def _loaded_groups(self, saved: list[Group]) -> list[Group]:
        theirs, mine = ([len(g["params"]) for g in side] for side in (saved, self.param_groups))
        if theirs != mine:
            raise ArgumentError(
                f"The saved optimiser has groups of {theirs} parameters, but this one has {mine}. "
                "Build it from the same parameters."
            )
        # Flags may be absent: older releases of PyTorch have fewer.
        needed = [name for name, value in self.defaults.items() if not isinstance(value, bool)]
        groups = []
        for group, stored in zip(self.param_groups, saved, strict=True):
            if missing := [name for name in needed if name not in stored]:
                raise ArgumentError(
                    f"The saved optimiser has no {', '.join(missing)}, so it did not come from "
                    f"{type(self).__name__}. Load it into the kind that saved it."
                )
            groups.append({**self.defaults, **copy.deepcopy(stored), "params": group["params"]})
            self._check_group(groups[-1])
        return groups

    def _loaded_state(self, parameter: Tensor, saved: State) -> State:
        state = {}
        for name, value in self._imported(dict(saved)).items():
            if not hasattr(value, "__array__"):
                state[name] = copy.deepcopy(value)
                continue
            array = np.asarray(value)
            if not self._fits(name, array.shape, parameter):
                raise ShapeError(
                    f"The saved {name} has shape {array.shape}, but its parameter has shape "
                    f"{parameter.shape}. Build the optimiser from the same parameters, in order."
                )
            follows = array.dtype.kind == "f" and name != "step"
            tensor = creation.as_tensor(array, parameter.dtype if follows else None)
            state[name] = beside(tensor, parameter) if name != "step" else tensor
        return state

    def __repr__(self) -> str:
        groups = [
            ", ".join(f"{k}={v!r}" for k, v in group.items() if k in self.defaults)
            + f" for {len(group['params'])} parameters"
            for group in self.param_groups
        ]
        return f"{type(self).__name__}({'; '.join(groups)})"


def _copied(value: Any) -> Any:
    return value.detach() if isinstance(value, Tensor) else copy.deepcopy(value)
