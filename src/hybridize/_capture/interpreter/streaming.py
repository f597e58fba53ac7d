"""A generator that the captured call returns. Each of its yields becomes a node of the graph."""

from __future__ import annotations

from hybridize._array.generator import default_generator
from hybridize._capture.atoms import Held
from hybridize._capture.interpreter import generators, raising
from hybridize._capture.merging import paths
from hybridize._capture.state.machine import Machine
from hybridize._capture.state.stand_ins import Generator
from hybridize._ops import dispatch, scalar
from hybridize._ops.tensor import Tensor
from hybridize._ops.yielding import Yield


def stream(m: Machine, generator: Generator, hand_out: Held) -> Held:
    """Run a new generator to its end, or until it is closed. Returns what it returns.

    `hand_out(item)` gives the number of the yield, and the tensors that make up its item.
    """

    def pause(item: object) -> None:
        closed = _emit(m, *hand_out(item))
        paths.when(
            m, scalar.item(closed), lambda: raising.throw(m, raising.adopt(m, GeneratorExit()))
        )

    return raising.catching(
        m, GeneratorExit, lambda: generators.drive(m, generator, pause), lambda: None
    )


def _emit(m: Machine, site: int, leaves: list[Tensor]) -> Tensor:
    state = default_generator._state
    # Another library's code has a seed of its own for each call, but a saved graph uses ours.
    draws = state in m.trace.first and (m.policy.portable or not m.hands_back)
    with m.trace.operation("yield"):
        closed, *drawn = dispatch.apply_all(Yield(site, draws), [*leaves, *[state][:draws]])
    if draws:
        state._assign(drawn[0])
    return closed
