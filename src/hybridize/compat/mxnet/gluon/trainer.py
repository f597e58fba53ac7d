"""`Trainer`: applies an optimiser to parameters."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, FormatError, GradientError
from hybridize._ops import write_through
from hybridize.compat._common import only, publish
from hybridize.compat.mxnet import _recording
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet import optimizer as optimizers
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.gluon.parameter import Parameter


class Trainer:
    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: Any = None,
        kvstore: Any = "device",
        update_on_kvstore: Any = None,
    ) -> None:
        only("Trainer", "kvstore", kvstore, "device", "local", None, instead="hz.distributed")
        if optimizer_params and not isinstance(optimizer, str):
            raise ArgumentError(
                "optimizer_params cannot be given with an Optimizer. Pass its name."
            )
        ordered = [params[key] for key in sorted(params)] if isinstance(params, Mapping) else params
        self._params: list[Parameter] = list(dict.fromkeys(ordered))
        # Scripts for older MXNets reach it by the private name.
        self.optimizer = self._optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        self._states: dict[int, optimizers.State] = {}

    @property
    def learning_rate(self) -> float:
        return self.optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self.optimizer.set_learning_rate(lr)

    def allreduce_grads(self) -> None:
        """There is one device, so the gradients are already whole."""

    def _due(self, ignore_stale_grad: bool) -> list[tuple[int, _recording.Slot]]:
        due = []
        for index, parameter in enumerate(self._params):
            if parameter.grad_req == "null" or (ignore_stale_grad and parameter._array is None):
                continue
            slot = _recording.slot_of(parameter.data().tensor)
            if slot is not None and slot.passes:
                due.append((index, slot))
            elif slot is not None and not ignore_stale_grad:
                raise GradientError(
                    f"The gradient of {parameter.name!r} has not been updated by backward since "
                    "the last step. If the model uses only some parameters, pass "
                    "ignore_stale_grad=True."
                )
        return due

    def step(self, batch_size: Any, ignore_stale_grad: bool = False) -> None:
        """Update the parameters with their gradients divided by `batch_size`."""
        optimizer, due = self.optimizer, self._due(ignore_stale_grad)
        optimizer.num_update += 1
        lr, scale = float(optimizer.learning_rate), optimizer.rescale_grad / float(batch_size)
        with hz.no_grad():
            for index, slot in due:
                parameter = self._params[index]
                weight = parameter.data().tensor
                if index not in self._states:
                    self._states[index] = optimizer._new_state(weight)
                rates = lr * parameter.lr_mult, optimizer.wd * parameter.wd_mult
                optimizer._update(weight, slot.grad * scale, self._states[index], *rates)
                write_through.pass_on(weight)
                slot.passes = 0

    update = step

    def save_states(self, fname: Any) -> None:
        """Write the optimiser's state as a `.params` file, where MXNet writes a pickle."""
        saved = {"updates": nd.array([self.optimizer.num_update], dtype="int64")}
        for index, state in self._states.items():
            saved |= {
                f"{index}.{place}": NDArray(hz.reshape(x, (-1,))) for place, x in enumerate(state)
            }
        nd.save(fname, saved)

    def load_states(self, fname: Any) -> None:
        saved, states = nd.load(fname), {}
        for index, parameter in enumerate(self._params):
            if f"{index}.0" in saved:
                states[index] = self.optimizer._new_state(parameter.data().tensor)
        blanks = {f"{i}.{place}": x for i, state in states.items() for place, x in enumerate(state)}
        if set(saved) != {"updates", *blanks} or any(
            saved[k].size != x.size for k, x in blanks.items()
        ):
            raise FormatError(f"{fname} is not the state of this optimizer and these parameters.")
        for key, tensor in blanks.items():
            tensor._assign(hz.reshape(saved[key].tensor, tensor.shape))
        self._states, self.optimizer.num_update = states, int(saved["updates"])


__getattr__, __dir__ = publish(globals())
