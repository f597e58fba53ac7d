"""Which values of a block get memory of their own, and which are computed where they are read."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from hybridize._compiler.backend import FusionLimits
from hybridize._compiler.program import split_axes
from hybridize._compiler.rewriting import Declined, describe_user
from hybridize._ir import Block, Node, Size, Value, sizes
from hybridize._ops.control import While
from hybridize._ops.creation import Iota
from hybridize._ops.elementwise import Cast, Elementwise, Where
from hybridize._ops.gathering import Scatter, Take
from hybridize._ops.movement import BroadcastTo, Concat, Reshape, Slice, Transpose, UpdateSlice
from hybridize._ops.reductions import Reduce

POINTWISE = (Elementwise, Where, Cast)
VIEWS = (Reshape, Transpose, BroadcastTo, Slice)
_CHEAP = {"add", "subtract", "multiply", "negative", "relu", "less", "less_equal", "equal"}

Users = dict[Value, list[Node | Block]]


def grows_in_place(node: Node) -> bool:
    """Whether a node appends to a buffer that a loop may be growing."""
    return isinstance(node.op, Concat) and node.op.axis == 0 and _is_carried(node.operands[0])


def _is_carried(value: Value) -> bool:
    value = behind(value, (Concat, Slice, Reshape))
    is_open = value.producer is None or bool(value.producer.regions)
    return is_open and bool(value.shape) and isinstance(value.shape[0], Size)


def overwritten(node: Node) -> tuple[Value, ...]:
    """The operands whose memory a node takes over, when nothing else needs it."""
    if isinstance(node.op, UpdateSlice | Scatter) or grows_in_place(node):
        return node.operands[:1]
    return node.operands[2:] if isinstance(node.op, While) else ()


def behind(value: Value, kinds: tuple[type, ...]) -> Value:
    """The value that this one comes from through first operands, past every op of these kinds."""
    while value.producer is not None and isinstance(value.producer.op, kinds):
        value = value.producer.operands[0]
    return value


def _is_contiguous(node: Node) -> bool:
    """Whether a node's result is one unbroken run of its operand's memory."""
    op, whole = node.op, node.operands[0].shape if node.operands else ()
    if isinstance(op, Take):
        return not node.operands[1].shape and sizes.product(whole[: op.axis]) == 1
    if not isinstance(op, Slice):
        return isinstance(op, Reshape)
    first = next((axis for axis, size in enumerate(op.shape) if size != 1), len(whole))
    return op.shape[first + 1 :] == whole[first + 1 :] and set(op.steps[first:]) <= {1}


class Placement:
    """Decides `stored`, `aliases` and `epilogues` for every block of a graph."""

    def __init__(
        self, graph: Block, limits: FusionLimits, declined: list[Declined], fuse: bool
    ) -> None:
        self.users: Users = graph.users()
        self.limits = limits
        self.declined = declined
        self.fuse = fuse
        self.stored: set[Value] = set()
        # Nodes whose result points into their operand's memory.
        self.aliases: set[Node] = set()
        # For a product or window, the elementwise nodes that are applied before it stores.
        self.epilogues: dict[Node, list[Node]] = {}
        self._in_epilogue: dict[Node, Node] = {}
        self._order = {node: position for position, node in enumerate(graph.walk())}
        # The nodes that may take over a value's memory.
        self._writers: dict[Value, list[Node]] = {}
        for node in self._order:
            for value in overwritten(node):
                self._writers.setdefault(behind(value, (Reshape,)), []).append(node)
        # For a value that is not stored: each kernel that computes it, with the view it came through.
        self._readers: dict[Value, set[tuple[Any, Any]]] = defaultdict(set)
        self._repeated: set[Value] = set()
        self._depth: dict[Value, int] = defaultdict(int)
        self._place(graph)

    def _place(self, block: Block) -> None:
        self.stored.update(block.parameters, block.results, block.free_values())
        order = {node: position for position, node in enumerate(block.nodes)}
        for node in block.nodes:
            for region in node.regions:
                self._place(region)
            if node.op.takes_epilogue:
                self._choose_epilogue(node, order)
        for node in reversed(block.nodes):
            if node in self._in_epilogue:
                self._pass_on(node, {(self._in_epilogue[node], None)})
            elif isinstance(node.op, (*POINTWISE, *VIEWS, Take, Iota)):
                self._place_inlinable(node)
            else:
                self._place_kernel(node)

    def _choose_epilogue(self, anchor: Node, order: dict[Node, int]) -> None:
        """The longest run of elementwise users after which only one value is still needed."""
        chosen: list[Node] = []
        best, waiting = 0, list(self.users[anchor.result])
        while self.fuse and waiting and len(chosen) < self.limits.longest_epilogue:
            if not all(user in order for user in waiting):
                break
            node = min((u for u in waiting if isinstance(u, Node)), key=order.__getitem__)
            fits = isinstance(node.op, POINTWISE) and node.result.shape == anchor.result.shape
            if not fits or node in self._in_epilogue:
                break
            chosen.append(node)
            waiting = [user for user in waiting if user is not node]
            best = best if waiting else len(chosen)
            waiting += self.users[node.result]
        self.epilogues[anchor] = chosen = chosen[:best]
        self._in_epilogue.update(dict.fromkeys(chosen, anchor))
        self.stored.add((chosen or [anchor])[-1].result)
        if self.fuse and not chosen:
            self._explain_bare(anchor)

    def _explain_bare(self, anchor: Node) -> None:
        users = self.users[anchor.result]
        first = next(
            (u for u in users if isinstance(u, Node) and isinstance(u.op, POINTWISE)), None
        )
        if first is None or len(users) < 2:
            return
        others = [
            user for user in users if isinstance(user, Block) or user.source is not first.source
        ]
        reason, other = f"{first.source} needs all of its output before it can finish any", None
        if others:
            text, other = describe_user(others[0])
            reason = f"its output has a second user besides {first.source}: {text}"
        fusion = f"{first.source.operation} fused into {anchor.source.operation}"
        self.declined.append(Declined(fusion, anchor.source, reason, other))

    def _place_kernel(self, node: Node) -> None:
        if node not in self.epilogues:
            self.stored.update(node.results)
        inlines = isinstance(node.op, Reduce | Concat | UpdateSlice)
        for position, operand in enumerate(node.operands):
            if inlines and not (position == 0 and overwritten(node)):
                self._readers[operand].add((node, position))
            elif position in node.op.strided_operands:
                self._read_as_view(operand, node)
            else:
                self.stored.add(operand)

    def _read_as_view(self, value: Value, reader: Node) -> None:
        """A kernel that takes any strides reads through views, but computes nothing."""
        self._readers[value].add((reader, "view"))
        self.stored.add(behind(value, VIEWS))

    def _place_inlinable(self, node: Node) -> None:
        value = node.result
        if self._needs_memory(node):
            self.stored.add(value)
        if value in self.stored:
            self._depth[value] = 0
            self._repeated.discard(value)
            if _is_contiguous(node) and not (value.shape and self._reads_mutable(node)):
                self.aliases.add(node)
            if node in self.aliases or (not value.shape and isinstance(node.op, POINTWISE)):
                self.stored.update(node.operands)
                return
        self._pass_on(node, {(node, None)} if value in self.stored else self._readers[value])

    def _reads_mutable(self, node: Node) -> bool:
        """A part of a buffer is copied out at once if holding on would stop an update in place."""
        if (
            not isinstance(node.op, Slice | Take)
            or behind(node.operands[0], (Reshape,)) not in self._writers
        ):
            return False
        if self._is_read_in_time(node):
            return False
        is_prefix = isinstance(node.op, Slice) and all(start == 0 for start in node.op.starts)
        return not (is_prefix and _is_contiguous(node) and isinstance(node.result.shape[0], Size))

    def _is_read_in_time(self, node: Node) -> bool:
        """Whether only kernels that stay where they are read a slice, before its buffer is written."""
        readers = self._readers[node.result]
        kernels = {kernel for kernel, _ in readers}
        if not isinstance(node.op, Slice) or node.result in self.stored or not kernels:
            return False
        if any(not kernel.op.strided_operands or kernel.op.takes_epilogue for kernel in kernels):
            return False
        writers = self._writers[behind(node.operands[0], (Reshape,))]
        last = max(self._order[kernel] for kernel in kernels)
        return all(self._order[writer] > last for writer in writers)

    def _needs_memory(self, node: Node) -> bool:
        value = node.result
        if not self.fuse or not value.shape or self._depth[value] > self.limits.deepest_chain:
            return True
        if self._reads_mutable(node):
            return True
        if isinstance(node.op, (*VIEWS, Iota)):
            return False
        if value in self._repeated:
            return True
        return len(self._readers[value]) > 1 and not self._is_cheap_to_repeat(node)

    def _is_cheap_to_repeat(self, node: Node) -> bool:
        """One cheap op on one large operand that several nodes read, and so is in memory anyway."""
        op = node.op
        large = [x for x in node.operands if x.shape == node.result.shape]
        is_cheap = isinstance(op, Cast) or (isinstance(op, Elementwise) and op.function in _CHEAP)
        if not is_cheap or len(large) != 1:
            return False
        if large[0].producer is not None and len(self.users[large[0]]) < 2:
            return False
        self.stored.add(large[0])
        return True

    def _pass_on(self, node: Node, readers: set[tuple[Any, Any]]) -> None:
        value, op = node.result, node.op
        if isinstance(op, (*VIEWS, Take)):
            readers = {(kernel, node) for kernel, _ in readers}
        merges = isinstance(op, Reshape) and split_axes(node.operands[0].shape, value.shape) is None
        for position, operand in enumerate(node.operands):
            if merges or (isinstance(op, Take) and position == 0):
                self.stored.add(operand)
            self._readers[operand] |= readers
            self._depth[operand] = max(self._depth[operand], self._depth[value] + 1)
            grows = isinstance(op, (*POINTWISE, BroadcastTo, Take)) and _is_spread(operand, value)
            if grows or value in self._repeated:
                self._repeated.add(operand)


def _is_spread(operand: Value, result: Value) -> bool:
    """Whether each element of an operand is plainly read for several elements of the result."""
    padded = (1,) * (result.type.rank - operand.type.rank) + operand.shape
    return any(own == 1 and size != 1 for own, size in zip(padded, result.shape, strict=False))
