"""What a capture knows of the other library whose code it runs, if there is one."""

from __future__ import annotations

from typing import TYPE_CHECKING, NoReturn

from hybridize._capture import front_ends
from hybridize._capture.atoms import Held
from hybridize._capture.front_ends import FrontEnd
from hybridize._capture.guards import kinds
from hybridize._capture.guards.origins import THE_CALL
from hybridize._capture.state.signals import Restart
from hybridize._errors import CaptureError
from hybridize._ops.tensor import Tensor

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
    elif isinstance(value, Tensor) and front_end.source_of(value) is None:
        if m.policy.inner_front_end is None:
            _withdraw(m)


class Foreign:
    def __init__(self, m: Machine, front_end: FrontEnd) -> None:
        self.m = m
        self.front_end = front_end
        self.weights = front_end.weights()
        if setting := front_end.unusual_setting():
            raise CaptureError(f"{front_end.name} code cannot be captured {setting}.")
        name = m.outside.guards.name
        test = f"{name(front_end)}.unusual_setting() is None"
        m.outside.guards.add(kinds.Holds(THE_CALL, f"has {front_end.name}'s usual settings", test))
        test = f"{name(self.weights)}.refresh()"
        m.outside.guards.add(kinds.Holds(THE_CALL, "finds weights of the same types", test))

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, self.front_end.tensor_class)

    def stand_in(self, value: object) -> Held:
        """What the interpreter holds for an outside value that is known by its identity."""
        if not self.is_tensor(value):
            return self.front_end.taken(value)
        twin = self.weights.twin(value)
        self.m.outside.labels.setdefault(id(twin), self.m.outside.label(value))
        return twin
