"""`.grad` inside a graph, and how a call of the graph reads and changes the real one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hybridize._autodiff import rows
from hybridize._errors import GradientError
from hybridize._ir import Value
from hybridize._ops import tape
from hybridize._ops.tensor import Tensor, array_of, wrap

_YES, _NO = wrap(np.array(True)), wrap(np.array(False))


@dataclass(eq=False)
class Slot:
    """One tensor's `.grad`, as two cells of a trace. `value` is zeros unless `reached`."""

    value: Tensor
    reached: Tensor
    initial: tuple[Value, Value]
    # Whether the tensor had a gradient before the call, once the graph has come to rely on that.
    guard: bool | None = None
    # The tensors that user code holds for it: changing one in place changes the gradient.
    handles: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Effect:
    """What a graph has to do with the gradient state of one tensor from outside it."""

    is_leaf: bool
    guard: bool | None = None
    takes_value: bool = False
    takes_flag: bool = False
    clears: bool = False
    gives_value: bool = False
    gives_rows: bool = False  # as two results, in place of the value
    gives_flag: bool = False
    requires_grad: bool | None = None
    # The owners that this tensor's history must not lead to, since the graph cannot follow it.
    not_behind: list[int] = field(default_factory=list)
    zeros: Tensor | None = None

    def blank(self, owner: Tensor) -> Tensor:
        zeros = self.zeros
        if zeros is None or zeros.type != owner.type:
            zeros = self.zeros = wrap(np.zeros(owner.shape, owner.dtype))
        return zeros


@dataclass
class GradEffects:
    """The graph takes `parameters` and gives `results` to carry these out.

    The methods take the `owners` of one call: its own arguments in place of the trace's.
    """

    owners: list[Tensor] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    parameters: list[Value] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.effects)

    def holds(self, owners: Sequence[Tensor]) -> bool:
        return all(
            effect.guard in (None, owner._grad is not None) and effect.is_leaf == owner.is_leaf
            for effect, owner in zip(self.effects, owners, strict=True)
        )

    def inputs(self, owners: Sequence[Tensor]) -> list[Tensor]:
        if len(set(map(id, owners))) < len(owners):
            raise GradientError(
                "One tensor reaches this function by two ways, and gets a gradient inside it. "
                "Pass it only once."
            )
        inputs = []
        for effect, owner in zip(self.effects, owners, strict=True):
            if effect.not_behind:
                _require_not_behind(owner, [owners[position] for position in effect.not_behind])
            if effect.takes_value:
                inputs.append(effect.blank(owner) if (grad := owner._gradient()) is None else grad)
            if effect.takes_flag:
                inputs.append(_NO if owner._grad is None else _YES)
            if effect.requires_grad:  # now, so that the tape sees the call depend on it
                owner.requires_grad = True
        return inputs

    def apply(self, owners: Sequence[Tensor], results: Sequence[Tensor]) -> None:
        remaining, passed_on = iter(results), []
        for effect, owner in zip(self.effects, owners, strict=True):
            grad: Any = next(remaining) if effect.gives_value else None
            if effect.gives_rows:
                grad = rows.deferred(grad, next(remaining), owner.type)
            if effect.gives_flag and not array_of(next(remaining)):
                grad = None
            if not effect.is_leaf:
                passed_on += [] if grad is None else [(owner, grad)]
            elif effect.gives_value or effect.clears:
                owner._grad = grad
            if effect.requires_grad is False:
                owner.requires_grad = False
        for owner, grad in passed_on:
            owner.backward(grad)


def _require_not_behind(tensor: Tensor, others: Sequence[Tensor]) -> None:
    behind = {x._edge for entry in tape.history([tensor._edge]) for x in entry.operands}
    if any(other._edge in behind or other._edge == tensor._edge for other in others if other._edge):
        raise GradientError(
            "A gradient that is used inside this function also flows through a tensor that was "
            "computed outside it. Pass that tensor's .detach(), or compute it inside."
        )
