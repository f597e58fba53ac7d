"""The one way from a graph to a back end's code: the passes in their order, fusion, generation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic

from hybridize._compiler import weight_work
from hybridize._compiler.attention import RecogniseAttention
from hybridize._compiler.backend import Backend, Generated, GeneratedCode
from hybridize._compiler.batch_norm import FoldBatchNorm
from hybridize._compiler.decompose import Decompose, Simplify
from hybridize._compiler.enlarging import MixBeforeEnlarging
from hybridize._compiler.fusion import schedule
from hybridize._compiler.growth import GrowAlongFirstAxis
from hybridize._compiler.options import TO_FIRST, TO_LAST, Options
from hybridize._compiler.rewriting import Declined
from hybridize._compiler.simplify import made_by, source_of
from hybridize._compiler.sinking import permuted
from hybridize._compiler.trimming import TrimToRows
from hybridize._ir import Graph
from hybridize._ops import movement
from hybridize._ops.replay import Replay, rebuild
from hybridize._ops.trace import Trace
from hybridize._rewrites.dead_code import remove_dead_code
from hybridize._rewrites.loop_products import batch_loop_products


@dataclass(frozen=True)
class Plan(Generic[Generated]):
    """What the compiler made of a graph.

    `prologue` runs when the weights change, with the weights as its fixed parameters. `main` runs on
    every call, with the weights and then the prologue's results as its own.
    """

    target: str
    prologue: Generated
    main: Generated
    declined: list[Declined]
    # Which results come out channels-last, to be handed on as transposed views.
    channels_last_results: list[bool]
    # Whether main reads each weight itself, and not only what the prologue made of it.
    reads_weights: list[bool]


def _with_channels_last_inputs(graph: Graph, positions: Sequence[int]) -> Graph:
    """The graph with these parameters given as NHWC."""
    trace = Trace()
    with trace.active():
        arguments = []
        for position, value in enumerate(graph.parameters):
            last = position in positions
            shape = permuted(value.shape, TO_LAST) if last else value.shape
            tensor = trace.parameter(value.type.with_shape(shape), value.name)
            arguments.append(movement.transpose(tensor, TO_FIRST) if last else tensor)
        return trace.finish(Replay().block(graph, arguments))


def _strip_result_transposes(graph: Graph) -> list[bool]:
    transposes = [made_by(result, movement.Transpose) for result in graph.results]
    stripped = [op is not None and op.axes == TO_FIRST for op in transposes]
    graph.results = [source_of(r) if s else r for r, s in zip(graph.results, stripped, strict=True)]
    return stripped


def _passes(
    backend: Backend[GeneratedCode],
    options: Options,
    weights: Sequence[int],
    declined: list[Declined],
) -> Iterator[tuple[str, Callable[[Graph], Graph]]]:
    yield "loop_products", batch_loop_products
    yield "simplify", Simplify(declined).run
    yield "fold_batch_norm", FoldBatchNorm(declined).run
    yield "attention", RecogniseAttention(declined).run
    yield "decompose", Decompose(declined, backend.keeps_whole).run
    yield "trim_rows", TrimToRows(declined).run
    yield "mix_before_enlarging", MixBeforeEnlarging(declined).run
    yield "grow_in_place", GrowAlongFirstAxis(declined).run
    for name, lowering in backend.lowering_passes(declined, options, weights).items():
        yield name, lowering.run
    yield "hoist", lambda graph: weight_work.hoist(graph, weights)


def make_plan(
    graph: Graph,
    weights: Sequence[int],
    options: Options,
    backend: Backend[Generated],
    channels_last: Sequence[int] = (),
    monitored: bool = False,
    dense_results: bool = False,
) -> Plan[Generated]:
    """`channels_last` are the positions of the inputs that will come as NHWC."""
    declined: list[Declined] = []
    count = len(graph.parameters)
    if channels_last:
        graph = _with_channels_last_inputs(graph, channels_last)
    for name, run in _passes(backend, options, weights, declined):
        if name not in options.disabled:
            graph = run(graph)
            if options.after_pass is not None:
                options.after_pass(name, rebuild(graph))  # a copy: later steps edit in place
    stripped = [False] * len(graph.results) if dense_results else _strip_result_transposes(graph)
    prologue = weight_work.split_prologue(graph, weights, "prologue" not in options.disabled)
    remove_dead_code(graph)
    fuse = "fuse" not in options.disabled
    main = schedule(graph, backend.limits, declined, fuse)
    fixed = [graph.parameters[position] for position in weights]
    users = graph.users()
    return Plan(
        backend.name,
        backend.generate(schedule(prologue, backend.limits, [], fuse), prologue.parameters, False),
        backend.generate(main, fixed + graph.parameters[count:], monitored),
        declined,
        stripped,
        [bool(users[value]) or not value.shape for value in fixed],
    )
