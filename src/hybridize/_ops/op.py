"""The record that describes an op, and the table of all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from numpy.typing import NDArray

from hybridize._errors import GradientError
from hybridize._ir import Operation, TensorType

if TYPE_CHECKING:
    from hybridize._ops.tensor import Tensor

Array = NDArray[Any]

OPS: dict[str, type[Op]] = {}


@dataclass(frozen=True)
class Op(Operation):
    """An op's type rule, NumPy evaluation and gradient rule.

    Subclasses are frozen dataclasses. An op with one result returns it bare from `infer` and
    `evaluate`; any other op returns a tuple.
    """

    # False where NumPy itself rejects every bad operand, so eager mode can skip the type rule.
    infers_eagerly: ClassVar[bool] = True
    # Native code has no kernel for it, and calls `evaluate` in the host process.
    runs_on_host: ClassVar[bool] = False
    # The operands whose shapes choose the algorithm: a one-op kernel is compiled for those shapes.
    weight_operands: ClassVar[tuple[int, ...]] = ()
    fixes_last_sizes: ClassVar[bool] = False  # and for the last size of its first three operands

    # What fusion may count on, of an op that has a kernel of its own.
    takes_epilogue: ClassVar[bool] = False  # it applies elementwise ops before it stores
    takes_summary: ClassVar[bool] = True  # and then reduces the columns of what it has stored
    strided_operands: ClassVar[tuple[int, ...]] = ()  # it reads these through any view
    only_packs: ClassVar[bool] = False  # it lays data out for another kernel, and computes nothing

    def __init_subclass__(cls) -> None:
        if isinstance(cls.__dict__.get("name"), str):
            OPS[cls.name] = cls

    def infer(self, *operands: Any) -> Any:
        """Result types from operand types. Sizes that must agree go through `require`.

        A size that depends on the data is a new `Symbol`.
        """
        raise NotImplementedError

    def evaluate(self, *operands: Any) -> Any:
        """The results, from NumPy arrays that it must not change. This is every kernel's oracle."""
        raise NotImplementedError

    def wants_kernel(self, *operands: Any) -> bool:
        """Whether NumPy is so slow on these arrays that eager mode should compile a kernel."""
        return False

    def gradient(
        self, position: int, grad: Tensor, result: Tensor, *operands: Any
    ) -> Tensor | None:
        """The gradient of one floating operand, written in ops. None stands for zero."""
        raise GradientError(f"{self.name} has no gradient. Detach its inputs or use no_grad().")

    def gradients(
        self,
        grads: Sequence[Tensor | None],
        results: Sequence[Tensor],
        operands: Sequence[Tensor],
        needed: Sequence[bool],
    ) -> Sequence[Tensor | None]:
        """The gradients of all needed operands. Override it for several results or shared work."""
        grad = grads[0]
        return [
            self.gradient(position, grad, results[0], *operands)
            if wanted and grad is not None
            else None
            for position, wanted in enumerate(needed)
        ]

    @property
    def has_gradient_rule(self) -> bool:
        return type(self).gradient is not Op.gradient or type(self).gradients is not Op.gradients


@dataclass(frozen=True)
class Composite(Op):
    """An op defined by other ops. It keeps its name until lowering, so that rules can match it.

    It needs no kernel. Without a gradient rule, its definition is differentiated.
    """

    def infer(self, *operands: Any) -> Any:
        first: TensorType = operands[0]
        return first

    def decompose(self, *operands: Any) -> Any:
        """The result or results, from tensors."""
        raise NotImplementedError


def as_tuple(results: Any) -> tuple[Any, ...]:
    """The results of `infer`, `evaluate` or `decompose`, however many there are."""
    return results if type(results) is tuple else (results,)
