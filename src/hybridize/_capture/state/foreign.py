"""What a capture knows of the other library whose code it runs, if there is one."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, NoReturn

from hybridize._capture import front_ends
from hybridize._capture.atoms import UNSET, Held
from hybridize._capture.front_ends import FrontEnd
from hybridize._capture.guards import kinds
from hybridize._capture.guards.origins import THE_CALL, Origin
from hybridize._capture.state.signals import Restart
from hybridize._errors import CaptureError
from hybridize._ops.tensor import Tensor
from hybridize._trees import remake_tuple

if TYPE_CHECKING:
    from hybridize._capture.state.machine import Machine


def offer(m: Machine, front_end: FrontEnd | None) -> None:
    """Start again with a front end whose library has been met, unless our tensors have been too."""
    if front_end is not None and m.policy.front_end is None and not m.policy.has_own_tensors:
        m.policy.front_end = front_end
        raise Restart


def _withdraw(m: Machine) -> NoReturn:
    m.policy.front_end = None
    m.policy.has_own_tensors = True
    raise Restart


def notice(m: Machine, value: object) -> None:
    """Let an outside value decide whose tensors the code works on."""
    front_end = m.policy.front_end
    if front_end is None:
        offer(m, front_ends.for_object(value))
    elif isinstance(value, Tensor) and m.policy.inner_front_end is None:
        _withdraw(m)


def assume_contiguous(m: Machine, origin: Origin, stand_in: Tensor) -> None:
    test = f"{origin.expression}.is_contiguous()"
    m.outside.guards.add(kinds.Holds(origin, "is contiguous", test))
    m.trace.dense.add(stand_in)


class Foreign:
    def __init__(self, m: Machine, front_end: FrontEnd) -> None:
        self.m = m
        self.front_end = front_end
        self.weights = front_end.weights()
        self.sources: dict[int, object] = {}  # the library's tensors, by the ids of their twins
        if setting := front_end.unusual_setting():
            raise CaptureError(f"{front_end.name} code cannot be captured {setting}.")
        name = m.outside.guards.name
        test = f"{name(front_end)}.unusual_setting() is None"
        m.outside.guards.add(kinds.Holds(THE_CALL, f"has {front_end.name}'s usual settings", test))
        test = f"{name(self.weights)}.refresh()"
        m.outside.guards.add(kinds.Holds(THE_CALL, "finds weights of the same types", test))

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self.front_end.tensor_class)

    def take(self, origin: Origin, value: Held, changing: bool) -> Held:
        """What the interpreter holds for one of the library's tensors or tuples, or else UNSET."""
        outside, policy = self.m.outside, self.m.policy
        if isinstance(value, tuple) and (kind := self.front_end.tuple_class(type(value))):
            outside.guard_layout(origin, value)
            origins = (outside.item_origin(origin, index) for index in range(len(value)))
            return remake_tuple(kind, map(outside.take, origins, value, itertools.repeat(changing)))
        if not self.is_tensor(value):
            return UNSET
        is_steady = origin.key in policy.steady_arguments and origin.key not in policy.changing
        if changing and outside.may_vary(origin, value) and not is_steady:
            tensor = outside.take_tensor(origin, value)
            if policy.knows_layouts and value.is_contiguous():
                assume_contiguous(self.m, origin, tensor)
            return tensor
        outside.guard_value(origin, value)
        return self.twin(value)

    def twin(self, tensor: object) -> Tensor:
        """What the interpreter holds for an outside tensor that is known by its identity."""
        twin = self.weights.twin(tensor)
        self.sources[id(twin)] = tensor
        self.m.outside.labels.setdefault(id(twin), self.m.outside.label(tensor))
        return twin
