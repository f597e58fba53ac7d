"""A stage is one executable, with the plan that it runs for given inputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from hybridize._inspect.diagram import Box, draw_graph, draw_kernels
from hybridize._inspect.kernels import Known, describe_kernels
from hybridize._ir import Graph, format_graph
from hybridize._ir.printer import Printer
from hybridize._runtime.executable import Executable
from hybridize._runtime.watching import hidden, recompiled

_MOST_INPUTS = 8


def graphs_after_passes(
    executable: Executable, channels_last: Sequence[int] = ()
) -> list[tuple[str, Graph]]:
    """Each pass's name and result, from compiling once more."""
    found: list[tuple[str, Graph]] = []
    observed = recompiled(executable, after_pass=lambda *made: found.append(made))
    with hidden():
        observed.planner(channels_last)()
    return found


class Stage:
    """An executable's plan and kernels. It generates their code, but does not compile it."""

    def __init__(
        self, executable: Executable, channels_last: tuple[int, ...], known: Known
    ) -> None:
        self.executable = executable
        self.channels_last = channels_last
        self.known = known
        self.plan = executable.planner(channels_last)()
        self.printer = Printer()
        for value in executable.graph.parameters:  # so that the inputs' sizes get the first names
            self.printer.attribute(value.type)
        self.kernels = describe_kernels(self.plan.main, known, self.printer)
        self.weight_kernels = describe_kernels(self.plan.prologue, known, self.printer)

    @functools.cached_property
    def steps(self) -> list[tuple[str, Graph]]:
        """The graph as it was captured, then after each pass that changed it."""
        graph = self.executable.graph
        found, text = [("captured", graph)], format_graph(graph, sources=False)
        for name, graph in graphs_after_passes(self.executable, self.channels_last):
            earlier, text = text, format_graph(graph, sources=False)
            found += [(name, graph)] if text != earlier else []
        return found

    @functools.cached_property
    def _inputs(self) -> list[int]:
        """The parameters worth drawing: the arguments, which have names, but not the weights."""
        parameters, weights = self.executable.graph.parameters, set(self.executable.weights)
        others = [position for position in range(len(parameters)) if position not in weights]
        return ([p for p in others if parameters[p].name] or others)[:_MOST_INPUTS]

    def draw(self, graph: Graph) -> list[Box]:
        return draw_graph(graph, self._inputs, self.printer)

    def draw_kernels(self) -> list[Box]:
        return draw_kernels(self.plan.main.schedule, self.kernels, self._inputs, self.printer)
