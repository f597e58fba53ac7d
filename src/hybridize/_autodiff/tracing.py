"""A trace inside which gradients can be taken."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence

from hybridize._autodiff import activity, rows
from hybridize._autodiff.grad_attribute import GradAttributeTrace
from hybridize._autodiff.residuals import Saved
from hybridize._autodiff.reverse import Reverse
from hybridize._autodiff.totals import Term, flag_of
from hybridize._errors import GradientError, Location, user_location
from hybridize._ir import Block, Node, TensorType, Value
from hybridize._ops import control
from hybridize._ops.op import Op
from hybridize._ops.tensor import Tensor
from hybridize._rewrites.loop_products import streamline_loops


class GradientTrace(GradAttributeTrace):
    """Supports `backward()` and `hz.grad` while the graph is being built."""

    def __init__(self, *, strict: bool = False) -> None:
        super().__init__(strict=strict)
        self.took_gradients = self.took_backward = False
        # State of unfinished loops that a gradient reached, and what it must not depend on: the
        # inputs of hz.grad, or None for all origins, those that the loop has yet to make too.
        self._unsettled: list[tuple[Value, list[Value] | None, Location | None]] = []
        self._streamlined: set[Node] = set()
        self._saved: Saved = {}

    def backward(self, output: Tensor, seed: Tensor, create_graph: bool = False) -> None:
        self.took_backward = True
        with self.active(), self.operation("backward"):
            seeds = [(self.read(output), Term(seed._snapshot()))]
            targets = [value for value in self._versions if self.is_visible(value)]
            for value, term in self._reverse(seeds, targets, None).items():
                grad = self.wrap(self.read(term.grad), True) if create_graph else term.grad.detach()
                reached = flag_of(self, term.flags) if term.flags else True
                slot = self._slot(self._versions[value])
                if rows.lookups(self.read(grad)):  # to add zeros to it would make it dense
                    self._rely_on_entry(self._versions[value], slot)
                self._accumulate(slot, grad, reached)

    def gradients(
        self,
        outputs: Sequence[Tensor],
        seeds: Sequence[Tensor],
        inputs: Sequence[Tensor],
        create_graph: bool,
    ) -> Sequence[Tensor | None]:
        with self.active(), self.operation("grad"):
            pairs = [
                (self.read(o), Term(s._snapshot())) for o, s in zip(outputs, seeds, strict=True)
            ]
            groups = [self._versions_of(self.read(tensor)) for tensor in inputs]
            targets = [value for group in groups for value in group]
            owners = [self._versions[value] for value in targets if value in self._versions]
            taped = {self._anchors[cell]: cell for cell in self._taped}
            found = self._reverse(pairs, [*targets, *taped], targets)
            for cell in (cell for anchor, cell in taped.items() if anchor in found):
                others = [o for o in owners if o is not cell and self._is_outside(o)]
                self._taped[cell].update(dict.fromkeys(others))
            parts = [[found[value].grad for value in group if value in found] for group in groups]
            sums = [functools.reduce(operator.add, part) if part else None for part in parts]
            return [None if s is None else self.wrap(self.read(s), create_graph) for s in sums]

    def _versions_of(self, value: Value) -> list[Value]:
        owner = self._versions.get(value)
        if owner is None:
            return [value]
        return [v for v, cell in self._versions.items() if cell is owner and self.is_visible(v)]

    def _open_blocks(self) -> list[Block]:
        blocks = [self.block]
        while (parent := self.scopes[blocks[0]].parent) is not None:
            blocks.insert(0, parent)
        return blocks

    def _open_state(self) -> list[Value]:
        """What the unfinished loops carry, but for leaves."""
        carried = (value for block in self._open_blocks()[1:] for value in block.parameters)
        return [v for v in carried if v.dtype.kind == "f" and v not in self._versions]

    def _reverse(
        self, seeds: list[tuple[Value, Term]], targets: list[Value], sources: list[Value] | None
    ) -> dict[Value, Term]:
        self.took_gradients = True
        blocks = self._open_blocks()
        fresh = [n for block in blocks for n in block.nodes if n not in self._streamlined]
        self._streamlined.update(fresh)
        streamline_loops(self, fresh)
        carried = [value for value in self._open_state() if value not in targets]
        reverse = Reverse(self, [*targets, *carried], self._versions, self._saved)
        found = reverse.run([node for block in blocks for node in block.nodes], seeds)
        for value in carried:
            if found.pop(value, None) is not None:
                self._unsettled.append((value, sources, user_location()))
        return found

    def add_node(
        self,
        op: Op,
        operands: Sequence[Value],
        types: Sequence[TensorType],
        regions: Sequence[Block] = (),
    ) -> Node:
        node = super().add_node(op, operands, types, regions)
        if self._unsettled and isinstance(op, control.While):
            self._settle(regions[0])
        return node

    def _settle(self, body: Block) -> None:
        """Refuse a gradient, taken in a loop now finished, that flows back into earlier trips."""
        nodes = [node for block in self._open_blocks() for node in block.nodes]

        def depends(value: Value, sources: Collection[Value]) -> bool:
            active = set(sources)
            activity.spread(active, nodes)
            return value in active

        inner = set(body.values())
        for value, sources, location in [item for item in self._unsettled if item[0].block is body]:
            # For hz.grad, a value of the body is this trip's, which earlier trips never saw.
            earlier = self._versions if sources is None else set(sources) - inner
            if depends(value, earlier):
                raise GradientError(
                    "This gradient is taken inside a loop, and flows into a value from an earlier "
                    "trip or from before the loop that the loop replaces. Detach that value, or "
                    "take the gradient after the loop.",
                    location=location,
                )
            outer = [carried for carried in self._open_state() if depends(value, [carried])]
            self._unsettled += [(carried, sources, location) for carried in outer]
