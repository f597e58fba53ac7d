"""A graph compiled for one target and one layout of its inputs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from hybridize._compiler.options import Options
from hybridize._compiler.pipeline import compile_graph, with_channels_last_inputs
from hybridize._compiler.rewriting import Declined
from hybridize._cpu.binaries import Binaries
from hybridize._cpu.driver import Module, build_module
from hybridize._cpu.selection import SelectAlgorithms
from hybridize._cpu.target import Target
from hybridize._ir import Graph


@dataclass
class Plan:
    """What the compiler made of a graph. See `Binaries` for how the two modules are run."""

    target: Target
    prologue: Module
    main: Module
    declined: list[Declined]
    channels_last_results: list[bool]
    reads_weights: list[bool]

    def binaries(self) -> Binaries:
        prologue = self.prologue.binary() if self.prologue.schedule.graph.results else None
        return Binaries(
            prologue, self.main.binary(), self.channels_last_results, self.reads_weights
        )


def make_plan(
    graph: Graph,
    weights: Sequence[int],
    options: Options,
    target: Target,
    channels_last: Sequence[int] = (),
    monitored: bool = False,
    dense_results: bool = False,
) -> Plan:
    count = len(graph.parameters)
    graph = with_channels_last_inputs(graph, channels_last) if channels_last else graph
    compiled = compile_graph(
        graph,
        weights,
        options,
        lambda declined: SelectAlgorithms(declined, target, options, weights),
        dense_results,
    )
    parameters, users = compiled.main.graph.parameters, compiled.main.graph.users()
    fixed = [parameters[position] for position in weights]
    return Plan(
        target,
        build_module(target, compiled.prologue, compiled.prologue.graph.parameters),
        build_module(target, compiled.main, fixed + parameters[count:], monitored),
        compiled.declined,
        compiled.channels_last_results,
        [bool(users[value]) or not value.shape for value in fixed],
    )
