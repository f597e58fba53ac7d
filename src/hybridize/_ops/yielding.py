"""The op with which a graph hands out an item and waits, as a generator does."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hybridize._errors import DTypeError
from hybridize._ir import Graph, Node, TensorType, dtypes
from hybridize._ops.control import FLAG
from hybridize._ops.op import Array, Op

_RANDOM_STATE = TensorType(dtypes.uint64, (2,))


class Listener(Protocol):
    def pause(self, op: Yield, operands: Sequence[Array]) -> tuple[Array, ...]:
        """The op's results, once the next item is wanted."""

    def rewind(self) -> None:
        """The graph is about to run again from its start, and to yield the same items."""


class _Thread(threading.local):
    listener: Listener | None = None


this_thread = _Thread()


@dataclass(frozen=True)
class Yield(Op):
    """`(*item) -> closed`: gives its operands to the thread's listener, and waits for the answer.

    `site` tells a graph's yields apart. With `draws`, the random state is one more operand and one
    more result, since the caller may draw meanwhile. With nobody listening the graph goes on.
    """

    name = "yield"
    has_effect = True
    runs_on_host = True
    site: int = 0
    draws: bool = False

    def infer(self, *operands: TensorType) -> tuple[TensorType, ...]:
        if self.draws and operands[-1:] != (_RANDOM_STATE,):
            raise DTypeError(f"A yield that draws ends in the random state, not {operands[-1:]}.")
        return (FLAG, _RANDOM_STATE) if self.draws else (FLAG,)

    def evaluate(self, *operands: Array) -> tuple[Array, ...]:
        if this_thread.listener is None:
            return (np.array(False), *operands[len(operands) - self.draws :])
        return this_thread.listener.pause(self, operands)


def yields_in(graph: Graph) -> list[Node]:
    return [node for node in graph.walk() if isinstance(node.op, Yield)]


def item_types(node: Node) -> list[TensorType]:
    return [value.type for value in node.operands[: len(node.operands) - node.op_as(Yield).draws]]
