"""The program of a captured function."""

from __future__ import annotations

from typing import Any

from hybridize._errors import CaptureError
from hybridize._ops import variables
from hybridize._ops.mode import eagerly, no_grad
from hybridize._ops.replay import run_graph
from hybridize._ops.tensor import value_of
from hybridize.static._building import program_guard
from hybridize.static._program import Program


def from_function(function: Any, *example: Any) -> Program:
    """A program with the function's arguments as its inputs, and the very same weights."""
    from hybridize._capture.export import capture

    program = Program()
    with eagerly(), variables.capturing_for(program._trace):
        captured = capture(function, *example)
    if effects := [effect for effect in captured.effects if ".grad" not in effect]:
        raise CaptureError(
            f"This function {' and '.join(effects)} as it runs, which a program cannot do. "
            "Return the value instead, or keep it in a tensor and change that in place."
        )
    trace, count = program._trace, captured.result_count
    with program_guard(program, Program()):
        inputs = []
        for spec, value in zip(captured.inputs, captured.graph.parameters, strict=False):
            inputs.append(trace.parameter(value.type, spec.name))
            trace.named[str(spec.name)] = trace.data[str(spec.name)] = value_of(inputs[-1])
        results = run_graph(captured.graph, [*inputs, *captured.outside])
        with no_grad():
            for tensor, new in zip(captured.writes, results[count:], strict=False):
                tensor._assign(new)
        for position, result in enumerate(results[:count]):
            trace.set_name(result, trace.free_name(f"output{position if count > 1 else ''}"))
    program._outputs = [value_of(result) for result in results[:count]]
    return program
