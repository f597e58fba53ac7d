"""Computations that differ in a program's test clone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from hybridize._ir import TensorType
from hybridize._ops.op import Composite
from hybridize._ops.tensor import Tensor


@dataclass(frozen=True)
class Phase(Composite):
    """Its first operand, but its second in a test clone. It is resolved before anything runs."""

    name: ClassVar[str]

    def infer(self, training: TensorType, testing: TensorType) -> TensorType:
        return training

    def decompose(self, training: Tensor, testing: Tensor) -> Tensor:
        return training._snapshot()

    def gradients(
        self, grads: Sequence[Any], results: Any, operands: Any, needed: Sequence[bool]
    ) -> Sequence[Tensor | None]:
        return grads[0], None


# Set afterwards, which keeps it out of the ops that files may hold.
Phase.name = "phase"
