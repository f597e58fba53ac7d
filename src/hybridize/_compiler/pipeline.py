"""The order of the passes, from a captured graph to scheduled kernels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hybridize._compiler import hoisting
from hybridize._compiler.batch_norm import FoldBatchNorm
from hybridize._compiler.decompose import Decompose, Simplify
from hybridize._compiler.fusion import schedule
from hybridize._compiler.layout import ChooseLayout, permuted
from hybridize._compiler.options import TO_FIRST, TO_LAST, Options
from hybridize._compiler.rewriting import Declined, Pass
from hybridize._compiler.schedule import Schedule
from hybridize._compiler.simplify import made_by, source_of
from hybridize._ir import Graph
from hybridize._ops import movement
from hybridize._ops.replay import Replay, rebuild
from hybridize._ops.trace import Trace
from hybridize._rewrites.dead_code import remove_dead_code


@dataclass
class Compiled:
    """`prologue` maps the weights to the parameters that `main` has beyond the original ones."""

    main: Schedule
    prologue: Schedule
    declined: list[Declined]
    # Which results come out channels-last, to be handed on as transposed views.
    channels_last_results: list[bool]


def with_channels_last_inputs(graph: Graph, positions: Sequence[int]) -> Graph:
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


def compile_graph(
    graph: Graph,
    weights: Sequence[int],
    options: Options,
    select: Callable[[list[Declined]], Pass],
    dense_results: bool,
) -> Compiled:
    """Run the passes. `select` makes the back end's pass, which chooses algorithms."""
    declined: list[Declined] = []
    passes: dict[str, Callable[[Graph], Graph]] = {
        "simplify": Simplify(declined).run,
        "fold_batch_norm": FoldBatchNorm(declined).run,
        "decompose": Decompose(declined).run,
        "channels_last": ChooseLayout(declined).run,
        "select_algorithms": select(declined).run,
        "hoist": lambda graph: hoisting.hoist_invariants(graph, weights),
    }
    for name, run in passes.items():
        if name not in options.disabled:
            graph = run(graph)
            if options.after_pass is not None:
                options.after_pass(name, rebuild(graph))  # a copy: later steps edit in place
    stripped = [False] * len(graph.results) if dense_results else _strip_result_transposes(graph)
    split = "prologue" not in options.disabled
    prologue = hoisting.split_prologue(graph, weights, split)
    fuse = "fuse" not in options.disabled
    remove_dead_code(graph)
    main = schedule(graph, declined, fuse)
    return Compiled(main, schedule(prologue, [], fuse), declined, stripped)
