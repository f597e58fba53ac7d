"""Which of the integer arguments that were tried as inputs are counts: they decide a loop's trips."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from hybridize._capture.state.machine import Machine
from hybridize._ir import Block, Node, Value, sizes
from hybridize._ops import control, creation
from hybridize._ops.scalar import STORAGE
from hybridize._ops.yielding import Yield

Keys = frozenset[Hashable]


def are_confirmed(m: Machine) -> bool:
    """If not, the policy has dropped the others, which make a better graph as constants."""
    if not m.policy.counts:
        return True
    flow = _Flow(m)
    flow.block(m.trace.graph)
    others = m.policy.counts - flow.counts - m.policy.changing
    m.policy.counts -= others
    return not any(entry.origin.key in others for entry in m.outside.inputs.values())


class _Flow:
    """Follows the inputs through integers and booleans. A size that only shapes floats is no count."""

    def __init__(self, m: Machine) -> None:
        self.definitions = m.trace.definitions
        inputs = ((value, entry.origin.key) for value, entry in m.outside.inputs.items())
        self.keys = {value: frozenset([key]) for value, key in inputs if key in m.policy.counts}
        self.counts: set[Hashable] = set()

    def behind(self, values: Iterable[Value]) -> Keys:
        return frozenset().union(*(self.keys.get(value, ()) for value in values))

    def reach(self, value: Value, sources: Iterable[Value]) -> bool:
        """Whether that is news."""
        old = self.keys.get(value, frozenset())
        if value.dtype.kind != "f" and not (new := self.behind(sources)) <= old:
            self.keys[value] = old | new
            return True
        return False

    def block(self, block: Block) -> None:
        for node in block.nodes:
            if isinstance(node.op, control.While):
                self.loop(node)
                continue
            sources = list(node.operands)
            if isinstance(node.op, creation.SizeValue):
                sources += [self.definitions[s] for s in sizes.symbols_in(node.op.sizes())]
            for arm in node.regions:
                self.block(arm)
            for index, value in enumerate(node.results):
                self.reach(value, [*sources, *(arm.results[index] for arm in node.regions)])

    def loop(self, node: Node) -> None:
        (body,) = node.regions
        lanes = [*zip(body.parameters[1:], node.operands[2:], body.results[1:], strict=True)]
        self.block(body)
        while sum(self.reach(parameter, sources) for parameter, *sources in lanes):
            self.block(body)
        controls = [*node.operands[:2], body.results[0]]
        for value, parameter in zip(node.results, body.parameters, strict=True):
            self.reach(value, [parameter, *controls])
        if any(map(_is_more_than_python, body.walk())):
            self.counts |= self.behind(controls)


def _is_more_than_python(node: Node) -> bool:
    """A loop over Python numbers alone is better run at capture, where integers have no limit."""
    is_tensor = (value.shape or value.dtype not in STORAGE.values() for value in node.results)
    return isinstance(node.op, Yield) or any(is_tensor)
