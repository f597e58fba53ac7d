"""The first passes: checking every size, and replacing composites by their definitions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hybridize._compiler.rewriting import Declined, Pass, SimplifyingTrace
from hybridize._compiler.simplify import made_by
from hybridize._ir import Node, Value
from hybridize._ops.checks import Check
from hybridize._ops.creation import Constant
from hybridize._ops.op import Composite, Op, as_tuple
from hybridize._ops.tensor import Tensor, value_of


class Simplify(Pass):
    """Adds the run-time checks that make kernels safe on any graph, and drops those that hold."""

    def new_trace(self) -> SimplifyingTrace:
        return SimplifyingTrace(strict=True)

    def node(self, node: Node, operands: list[Tensor]) -> Sequence[Tensor]:
        if isinstance(node.op, Check):
            known = made_by(value_of(operands[0]), Constant)
            if known is not None and known.value:
                return ()
        return super().node(node, operands)


class DecomposingTrace(SimplifyingTrace):
    def __init__(
        self, keeps_whole: Callable[[Composite], bool] = lambda op: False, *, strict: bool = False
    ) -> None:
        super().__init__(strict=strict)
        self._keeps_whole = keeps_whole

    def emit(self, op: Op, operands: Sequence[Value]) -> Sequence[Value]:
        if not isinstance(op, Composite) or self._keeps_whole(op):
            return super().emit(op, operands)
        op = op.substitute(self.scope.facts)
        op.infer(*(self.refine_type(value.type) for value in operands))
        results = op.decompose(*(self.wrap(self.refine(value)) for value in operands))
        return [self.read(result) for result in as_tuple(results)]


class Decompose(Pass):
    def __init__(self, declined: list[Declined], keeps_whole: Callable[[Composite], bool]) -> None:
        super().__init__(declined)
        self._keeps_whole = keeps_whole

    def new_trace(self) -> SimplifyingTrace:
        return DecomposingTrace(self._keeps_whole, strict=True)
