"""What a URL names: one entry point, and the programs that answer for it."""

from __future__ import annotations

import inspect
import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from hybridize._capture.spec import InputSpec
from hybridize._errors import HybridizeError
from hybridize._formats.model import Port, Routine
from hybridize._formats.running.module import EntryPoint, LoadedModel
from hybridize._ir import TensorType
from hybridize._ops.op import Array
from hybridize._serve.limits import Limits, Refusal, public_text
from hybridize._serve.served_graph import ServedGraph
from hybridize._text.model import TextModel, why_not_text
from hybridize.nn import Module

log = logging.getLogger("hybridize.serve")
_MOST_PROGRAMS = 32


class Endpoint:
    """`ports` are what every request must fit. Where they lack ranks, requests give them."""

    source = ""
    unused: Collection[str] = ()  # inputs that the file declares and no output needs
    labels: list[str] | None = None
    preprocess: dict[str, Any] | None = None

    def __init__(self, name: str, ports: list[Port], outputs: list[Port], limits: Limits) -> None:
        self.name, self.ports, self.outputs, self.limits = name, ports, outputs, limits
        self.programs: list[ServedGraph] = []
        self._compiling = threading.Lock()

    @property
    def interface(self) -> tuple[list[Port], list[Port]]:
        """The inputs and outputs, as far as they are known by now."""
        if not self.programs:
            return self.ports, self.outputs
        return self.programs[0].inputs, self.programs[0].outputs

    def find(self, arrays: Sequence[Array]) -> ServedGraph | None:
        return next((program for program in self.programs if program.accepts(arrays)), None)

    def compile(self, arrays: Sequence[Array]) -> ServedGraph:
        """The program for inputs of a kind that has not been seen before."""
        with self._compiling:
            if program := self.find(arrays):
                return program
            types = [TensorType(array.dtype, array.shape) for array in arrays]
            given = " with ".join(
                f"{p.name!r} of {t}" for p, t in zip(self.ports, types, strict=True)
            )
            if len(self.programs) >= _MOST_PROGRAMS:
                raise Refusal(
                    400,
                    f"Input {given} needs a new graph, but the model has its {_MOST_PROGRAMS} "
                    "already. Send the shapes in its metadata.",
                )
            try:
                return self._add(self._build(types))
            except Exception as error:  # the model's own code may raise anything
                reason = public_text(error, self.source)
                raise Refusal(400, f"Input {given} was rejected: {reason}") from None

    def _build(self, types: list[TensorType]) -> ServedGraph:
        raise NotImplementedError

    def _add(self, program: ServedGraph) -> ServedGraph:
        self.programs.append(program)
        if program.unbatched_because:
            log.info("%s is not batched: %s.", self.name, program.unbatched_because)
        else:
            log.info("%s is batched, up to %d rows.", self.name, self.limits.batch)
        return program

    def _defer(self) -> None:
        log.warning(
            "%s is compiled at its first request, which gives its shapes. To compile it now, "
            "pass them, as in --input %s:Nx3x224x224.",
            self.name,
            self.ports[0].name if self.ports else "data",
        )


class GraphEndpoint(Endpoint):
    """An entry point of a loaded model."""

    def __init__(self, name: str, point: EntryPoint, limits: Limits) -> None:
        self.point, self.function = point, point.model._program.functions[point.name]
        entry = self.function.entry
        ports = [p._replace(dtype=p.dtype or self.function.default_float) for p in entry.inputs]
        super().__init__(name, ports, [Port(name) for name in entry.output_names], limits)
        self.source = self.function.source
        self.unused = self.function.unused
        self.labels, self.preprocess = point.model.labels, point.model.preprocess
        self._prepare(entry.inference)

    def _prepare(self, routine: Routine | None) -> None:
        if routine is None:
            self._defer()
        else:
            self.ports = self._add(ServedGraph(self.point, routine, self.limits)).inputs

    def _build(self, types: list[TensorType]) -> ServedGraph:
        return ServedGraph(self.point, self.function.routine(types, False), self.limits)


class TextEndpoint(GraphEndpoint):
    """A text model. `writer` serves OpenAI's routes, where the context bounds the memory."""

    def _prepare(self, routine: Routine | None) -> None:
        assert routine is not None
        self.text, self.created = TextModel(self.point), int(time.time())
        # A check that fails needs the compiler for its message, so the warm-up must pass them all.
        self.writer = ServedGraph(self.point, routine, self.limits, self.text.smallest_inputs())
        self.ports, self.outputs = self.writer.inputs, self.writer.outputs
        log.info("%s writes text, with a context of %d tokens.", self.name, self.text.context)


def endpoint_of(name: str, point: EntryPoint, limits: Limits) -> GraphEndpoint:
    return (GraphEndpoint if why_not_text(point) else TextEndpoint)(name, point, limits)


class PythonEndpoint(Endpoint):
    """A Python object that has no input spec. `capture` makes a model of it, given one."""

    def __init__(
        self,
        name: str,
        target: Any,
        capture: Callable[[list[InputSpec]], LoadedModel],
        limits: Limits,
    ) -> None:
        super().__init__(name, [Port(name) for name in _argument_names(target)], [], limits)
        self.capture = capture
        self._defer()

    def _build(self, types: list[TensorType]) -> ServedGraph:
        """Leave every size free if the model can do so, else the first, else none."""
        for free in (slice(None), slice(1)):
            try:
                return self._program(types, free)
            except HybridizeError:
                continue
        return self._program(types, slice(0))

    def _program(self, types: list[TensorType], free: slice) -> ServedGraph:
        specs = []
        for port, type in zip(self.ports, types, strict=True):
            shape: list[Any] = list(type.shape)
            shape[free] = [None] * len(shape[free])
            specs.append(InputSpec(shape, type.dtype, port.name))
        point = self.capture(specs).entry_point()
        routine = point.model._program.functions[point.name].routine(types, False)
        return ServedGraph(point, routine, self.limits)


def _argument_names(target: Any) -> list[str]:
    """The arguments that a call must have."""
    function = target.forward if isinstance(target, Module) else target
    parameters = list(inspect.signature(function).parameters.values())
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    names = [p.name for p in positional if p.default is p.empty]
    return names or ["input" for p in parameters if p.kind is p.VAR_POSITIONAL]
