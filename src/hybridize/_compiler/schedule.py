"""A graph as the back end gets it: for each block, a list of kernels and of nodes that need none."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from hybridize._compiler.placement import VIEWS
from hybridize._compiler.program import Access, KernelProgram
from hybridize._ir import Block, Graph, Node, Source, Value
from hybridize._ops.reductions import Reduce


@dataclass(eq=False)
class Kernel:
    """Nodes that run together, with nothing between them in memory.

    `kind` is one of:

    - `loop` and `reduce`;
    - `rows`, which takes a few rows at a time through all its programs, as softmax needs;
    - `special`, which is written for its `anchor`'s op. Its first program, if it has one, is the
      epilogue. A second one reduces each column of the result while that is still in the cache;
    - `group`, whose `members` are independent loops that share one launch.
    """

    kind: str
    roots: list[Node]
    outputs: list[Value]
    anchor: Node | None = None
    programs: list[KernelProgram] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    reads: dict[Value, bool] = field(default_factory=dict)
    # For each strided operand of the anchor, the value in memory and how it is stepped through.
    views: dict[int, tuple[Value, Access]] = field(default_factory=dict)
    # The value whose memory the output starts from.
    base: Value | None = None
    # What the programs of a `rows` kernel pass to one another, and nothing else reads.
    private: list[Value] = field(default_factory=list)
    members: list[Kernel] = field(default_factory=list)

    @property
    def reduced_axes(self) -> tuple[int, ...]:
        """Those of a `reduce` kernel, which are the same for all its roots."""
        return self.roots[0].op_as(Reduce).axes

    @property
    def sources(self) -> list[Source]:
        """The user-level operations, in order. Views count only where there is nothing else."""
        working = [node for node in self.nodes if not isinstance(node.op, VIEWS)]
        return list(dict.fromkeys(node.source for node in working or self.nodes))


Step = Kernel | Node


def step_reads(step: Step) -> list[Value]:
    if isinstance(step, Node):
        return step.reads()
    return list(dict.fromkeys([*step.reads, *([step.base] if step.base else [])]))


@dataclass
class Schedule:
    graph: Graph
    steps: dict[Block, list[Step]]
    aliases: set[Node]

    def kernels(self, block: Block | None = None) -> Iterator[Kernel]:
        """All kernels in execution order."""
        for step in self.steps[block or self.graph]:
            if isinstance(step, Kernel):
                yield step
            else:
                for region in step.regions:
                    yield from self.kernels(region)
