"""A model as files hold it: entry points over named tensors. Readers make it, writers take it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hybridize._capture.structure import Structure
from hybridize._ir import Dim, DType, Graph, Node, Shape, Symbol, TensorType, sizes
from hybridize._ops import Tensor
from hybridize._ops.checks import CheckSize
from hybridize._ops.yielding import item_types, yields_in
from hybridize._runtime.known_graphs import KnownGraph

MAIN = "forward"
# The name under which a graph reads and writes the process's random state.
RANDOM_STATE = "@random"


class Port(NamedTuple):
    """An input or output. None stands for a dtype, or a rank, that the file does not give."""

    name: str
    dtype: DType | None = None
    shape: Shape | None = None


def readable(shape: Shape) -> tuple[int | str | None, ...]:
    """A shape as users write it, with names or None for its free sizes."""
    return tuple(d if isinstance(d, int) else getattr(d, "name", None) for d in shape)


class Outline(NamedTuple):
    """What callers ask of a routine."""

    output_types: list[TensorType]
    demanded_sizes: dict[Symbol, Dim]
    is_generator: bool


class RoutineGraph(KnownGraph):
    outline: Outline  # which answers until the nodes are made


@dataclass(eq=False)
class Routine:
    """A graph `(*inputs, *state) -> (*outputs, *writes)`, with the names of the tensors."""

    graph: Graph
    state: tuple[str, ...]
    writes: tuple[str, ...] = ()
    # A graph from a `.hz` file may have been edited, so it gets checks of its own before it runs.
    is_stored: bool = False

    @property
    def input_types(self) -> list[TensorType]:
        count = len(self.graph.parameters) - len(self.state)
        return [value.type for value in self.graph.parameters[:count]]

    @functools.cached_property
    def yields(self) -> list[Node]:
        """If there are any, this is a generator, and its outputs are those of each item."""
        return yields_in(self.graph)

    @property
    def _outline(self) -> Outline | None:
        graph = self.graph
        return graph.outline if isinstance(graph, RoutineGraph) and graph.is_pending else None

    @property
    def is_generator(self) -> bool:
        return outline.is_generator if (outline := self._outline) else bool(self.yields)

    @property
    def output_types(self) -> list[TensorType]:
        if outline := self._outline:
            return outline.output_types
        if self.yields:
            return [_common(types) for types in zip(*map(item_types, self.yields), strict=True)]
        count = len(self.graph.results) - len(self.writes)
        return [value.type for value in self.graph.results[:count]]

    def demanded_sizes(self) -> dict[Symbol, Dim]:
        """The free sizes that every run checks to be one number, such as an image's channels."""
        if outline := self._outline:
            return outline.demanded_sizes
        demanded: dict[Symbol, Dim] = {}
        for op in (node.op for node in self.graph.nodes):
            if isinstance(op, CheckSize) and op.exact:
                terms = dict(sizes.terms(sizes.substitute(op.size, demanded)))
                offset = terms.pop((), 0)
                match list(terms.items()):
                    case [((Symbol() as symbol,), scale)] if -offset // scale >= 0:
                        demanded[symbol] = -offset // scale
        return demanded


def _common(types: Sequence[TensorType]) -> TensorType:
    axes = zip(*(type.shape for type in types), strict=True)
    return types[0].with_shape(dims[0] if len(set(dims)) == 1 else Symbol() for dims in axes)


# Builds the routine for arguments of these types, in training mode or not.
Builder = Callable[[Sequence[TensorType], bool], Routine]


@dataclass(eq=False)
class Entry:
    """One function of a model.

    `arguments` (by name) and `results` describe nested structure; None means one tensor for each
    port. `inference` is None until a call gives the ranks or sizes that the file lacks. `training`
    is None where it does not differ, is not built yet, or could not be captured (`training_error`).
    """

    inputs: list[Port]
    output_names: list[str]
    inference: Routine | None = None
    training: Routine | None = None
    has_training_mode: bool = False
    training_error: str | None = None
    build: Builder | None = None
    arguments: dict[str, Structure] | None = None
    results: Structure | None = None

    @property
    def routines(self) -> list[Routine]:
        return [routine for routine in (self.inference, self.training) if routine is not None]


@dataclass(eq=False)
class Model:
    """`tensors` holds all that the graphs read, and `keys` maps `state_dict` keys to their names.

    The `trainable` ones are parameters. They need a gradient unless they are `frozen`.
    """

    entries: dict[str, Entry]
    tensors: dict[str, Tensor]
    keys: dict[str, str]
    trainable: set[str]
    source: str = ""
    frozen: set[str] = field(default_factory=set)
    preprocess: dict[str, Any] | None = None
    labels: list[str] | None = None
    assets: dict[str, bytes] = field(default_factory=dict)
