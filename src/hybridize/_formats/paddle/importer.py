"""Joins a program and its weights into a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from hybridize._errors import CaptureError, DTypeError, HybridizeError, ShapeError
from hybridize._formats.making.from_function import build_model
from hybridize._formats.model import MAIN, Model, Port
from hybridize._formats.operators import storage, table, values
from hybridize._formats.paddle.interpreter import ProgramInterpreter
from hybridize._formats.paddle.ops import OPERATORS
from hybridize._formats.paddle.pdiparams import find_pdiparams, read_pdiparams
from hybridize._formats.paddle.pdmodel import read_pdmodel
from hybridize._formats.paddle.pdparams import read_with_names
from hybridize._formats.paddle.pir import read_pir
from hybridize._formats.paddle.program import Declaration, PaddleOp, PaddleProgram, needed
from hybridize._formats.running.entry_call import declare_inputs
from hybridize._formats.untrusted_files import as_path, format_error
from hybridize._ir import Symbol, sizes
from hybridize._ops import Tensor
from hybridize._ops.checks import CheckSize
from hybridize._ops.op import Array
from hybridize._ops.tensor import wrap


def import_paddle(
    path: Any, params: Any = None, input_spec: Any = None, outputs: Sequence[str] | None = None
) -> Model:
    path = as_path(path)
    program = read_pir(path) if path.suffix.lower() == ".json" else read_pdmodel(path)
    fetched = [
        (name, _find_value(path, program, name)) for name in outputs or ()
    ] or program.outputs
    if not fetched:
        raise format_error(path, "it marks no outputs. Export it with paddle.jit.save.")
    wanted = [variable for _, variable in fetched]
    block = needed(program.operations, wanted)
    every = [inner for op in block for inner in op.walk()]
    table.refuse_unsupported(path, (problem for op in every for problem in op.unsupported))
    used = {*wanted, *(name for op in every for name in op.own_reads())}
    arrays = _read_weights(path, params, program.parameters)
    weights = {name: wrap(storage.widened(array)) for name, array in arrays.items() if name in used}
    # A part of the model has ports only for what it needs. The other inputs are ignored.
    ports = [_port(n, given) for n, given in program.inputs.items() if n in used or not outputs]
    statistics = {name for op in every for name in _statistics(op)}

    def run(inputs: dict[str, Tensor], training: bool) -> list[Tensor]:
        return ProgramInterpreter(path, block, wanted, program.single, training)(weights | inputs)

    def build(ports: list[Port]) -> Model:
        model = build_model(
            run,
            ports,
            [name for name, _ in fetched],
            weights,
            source=str(path),
            trainable=[
                n for n, w in weights.items() if w.dtype.kind == "f" and n not in statistics
            ],
            has_training_mode=any(
                op.type in OPERATORS and OPERATORS[op.type].trains for op in every
            ),
            input_spec=input_spec,
        )
        declare_inputs(model.entries[MAIN], list(program.inputs))
        return model

    if input_spec is not None:
        return build(ports)
    try:
        return _for_any_image_size(build, ports) or build(ports)
    except (ShapeError, DTypeError, CaptureError) as error:
        raise _inconsistent(path, error) from None


def _for_any_image_size(build: Callable[[list[Port]], Model], ports: list[Port]) -> Model | None:
    """The model with its images' height and width free, unless its layers depend on them.

    Paddle does not hold a caller to the size that was exported, and PP-OCR's models rely on that.
    """
    freed = []
    doubled = {}
    for port in ports:
        shape = list(port.shape or ())
        for axis in (2, 3) if len(shape) == 4 and shape[1] in (1, 3) else ():
            if isinstance(size := shape[axis], int):
                shape[axis] = symbol = Symbol()
                doubled[symbol] = 2 * size
        freed.append(port._replace(shape=tuple(shape)))
    if not doubled:
        return None
    try:
        model = build(freed)
    except HybridizeError:
        return None
    routine = model.entries[MAIN].inference
    if routine is None:
        return None
    free = dict.fromkeys(sizes.symbols_in(n for t in routine.input_types for n in t.shape), 1)
    demands = [node.op for node in routine.graph.walk() if isinstance(node.op, CheckSize)]
    return None if any(d.substitute(free | doubled).holds() is False for d in demands) else model


def _inconsistent(path: Path, error: HybridizeError) -> HybridizeError:
    return format_error(path, f"{error.layer or 'an operator'} cannot run. {error.message}")


def _find_value(path: Path, program: PaddleProgram, name: str) -> str:
    known = program.aliases | dict(program.outputs)
    if name not in known:
        raise table.unknown_output(path, name, known)
    return known[name]


def _port(name: str, given: Declaration) -> Port:
    shape = tuple(size if size >= 0 else Symbol() for size in given.shape)
    return Port(name, values.as_dtype(given.dtype), shape)


def _statistics(op: PaddleOp) -> list[Any]:
    if op.type not in OPERATORS or OPERATORS[op.type].label != "batch_norm":
        return []
    return op.operands[1:3] or [op.inputs.get("mean"), op.inputs.get("variance")]


def _read_weights(path: Path, params: Any, declared: dict[str, Declaration]) -> dict[str, Array]:
    if not declared and params is None:
        return {}
    file = find_pdiparams(path) if params is None else as_path(params)
    if file.suffix.lower() == ".pdparams":
        stored, names = read_with_names(file)
        arrays = {names.get(key, key): array for key, array in stored.items()}
    else:
        listed = read_pdiparams(file)
        if len(listed) != len(declared):
            cause = f"it holds {len(listed)} tensors, but {path.name} needs {len(declared)}."
            raise format_error(file, f"{cause} It is truncated, or belongs to another model.")
        arrays = dict(zip(sorted(declared), listed, strict=True))
    for name, (_, shape) in declared.items():
        found = arrays[name].shape if name in arrays else None
        if found is None or (found != shape and min(shape, default=-1) >= 0):
            cause = f"{path.name} needs {name} of shape {shape}, but it holds {found or 'none'}."
            raise format_error(file, f"{cause} It belongs to another model.")
    return {name: arrays[name] for name in declared}
