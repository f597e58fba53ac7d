"""Joins a symbol and its weights into a model."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hybridize._errors import ShapeError
from hybridize._formats.making.from_function import build_model
from hybridize._formats.model import MAIN, Model, Port
from hybridize._formats.mxnet.interpreter import SymbolInterpreter, unsupported
from hybridize._formats.mxnet.ops import OPERATORS
from hybridize._formats.mxnet.params import DTYPES, bare, find_params, read_stored
from hybridize._formats.mxnet.symbol import Reference, SymbolGraph, SymbolNode, read_symbol
from hybridize._formats.operators import storage, table, values
from hybridize._formats.running.entry_call import declare_inputs
from hybridize._formats.untrusted_files import as_path, format_error
from hybridize._ir import dtypes, sizes
from hybridize._ops import Tensor, elementwise
from hybridize._ops.tensor import wrap

_WEIGHT = re.compile(
    r"(^|[_.])(weight|bias|gamma|beta|alpha|parameters|(moving|running)_(mean|var))$"
)
_KEEPS_SHAPE = re.compile(r"_copy|identity|BatchNorm|_r?(plus|minus|mul|div)_scalar")


def import_mxnet(
    path: Any, params: Any = None, input_spec: Any = None, outputs: Sequence[str] | None = None
) -> Model:
    path = as_path(path)
    symbol = read_symbol(path)
    heads = [_find_value(path, symbol, name) for name in outputs] if outputs else symbol.heads
    nodes = list(symbol.walk(heads))
    table.refuse_unsupported(path, (problem for node in nodes for problem in unsupported(node)))
    params = find_params(path) if params is None else as_path(params)
    stored = {} if params is None else read_stored(params)
    arrays = {bare(name): storage.widened(array) for name, array in stored.items()}
    variables = {i: symbol.nodes[i] for i in symbol.needed(heads) if symbol.nodes[i].is_variable}
    _check_weights(path, params, list(variables.values()), arrays)
    weights = {v.name: wrap(arrays[v.name]) for v in variables.values() if v.name in arrays}
    with table.parsing(path, "an MXNet symbol file"):
        ports = {
            v.name: _port(symbol, i, weights) for i, v in variables.items() if v.name not in arrays
        }
    double = any(weight.dtype == dtypes.float64 for weight in weights.values())

    def run(inputs: dict[str, Tensor], training: bool) -> list[Tensor]:
        known = weights | {name: _as_input(x, double) for name, x in inputs.items()}
        bound = {index: known[node.name] for index, node in variables.items()}
        return SymbolInterpreter(path, training).run(symbol, bound, heads)

    try:
        model = build_model(
            run,
            list(ports.values()),
            list(outputs or (_output_name(symbol, head) for head in heads)),
            weights,
            source=str(path),
            trainable=[
                n
                for n, w in weights.items()
                if w.dtype.kind == "f" and not _is_statistic(n, stored)
            ],
            has_training_mode=any(n.op in OPERATORS and OPERATORS[n.op].trains for n in nodes),
            input_spec=input_spec,
        )
    except ShapeError as error:
        if input_spec is not None:
            raise
        raise format_error(
            path, f"it does not fit {params}. In {error.layer}: {error.message}"
        ) from None
    labels = [symbol.nodes[i].name for i in symbol.labels if symbol.nodes[i].is_variable]
    declare_inputs(model.entries[MAIN], list(dict.fromkeys([*ports, *labels])))
    return model


def _is_statistic(name: str, stored: Any) -> bool:
    return f"aux:{name}" in stored or re.search("(moving|running)_(mean|var)$", name) is not None


def _as_input(x: Tensor, double: bool) -> Tensor:
    """NumPy makes float64 by default, where MXNet makes float32."""
    return x if double or x.dtype.kind != "f" else elementwise.astype(x, dtypes.float32)


def _output_name(symbol: SymbolGraph, head: Reference) -> str:
    node = symbol.nodes[head[0]]
    several = head[1] or node.attributes.get("num_outputs", 1) != 1
    return node.name if node.is_variable else f"{node.name}_output{head[1] if several else ''}"


def _find_value(path: Path, symbol: SymbolGraph, name: str) -> Reference:
    """A node's name, or what `get_internals` calls its outputs: `NAME_output`, `NAME_output1`."""
    places = {node.name: index for index, node in enumerate(symbol.nodes)}
    if name in places:
        return places[name], 0
    match = re.fullmatch(r"(.*)_output(\d*)", name)
    if match is None or match[1] not in places:
        raise table.unknown_output(path, name, (n.name for n in symbol.nodes if not n.is_variable))
    return places[match[1]], int(match[2] or 0)


def _check_weights(path: Path, params: Any, variables: list[SymbolNode], arrays: Any) -> None:
    missing = [v.name for v in variables if v.name not in arrays and _WEIGHT.search(v.name)]
    if missing and params is None:
        raise format_error(path, "there is no .params file beside it. Name one with params=.")
    if missing:
        raise format_error(
            params,
            f"it does not match {path.name}: {len(missing)} weights are missing, such as "
            f"{missing[:3]}. Use the file that was exported with the symbol.",
        )
    for node in variables:
        declared = node.attributes.get("__shape__")
        if node.name in arrays and declared and isinstance(declared, tuple):
            shape = arrays[node.name].shape
            pairs = zip(declared, shape, strict=False)
            if len(declared) != len(shape) or any(a not in (b, 0, -1) for a, b in pairs):
                cause = f"{node.name} has shape {shape}, but {path.name} needs {declared}."
                raise format_error(params, cause)


def _port(symbol: SymbolGraph, index: int, weights: dict[str, Tensor]) -> Port:
    """An input. Files seldom give its shape, but a convolution that reads it shows its rank."""
    node = symbol.nodes[index]
    code = node.attributes.get("__dtype__")
    declared = node.attributes.get("__shape__")
    dtype = values.as_dtype(DTYPES[code]) if code in DTYPES else None
    if declared:
        fixed = values.integers(declared)
        free = (n if n > 0 and axis else sizes.Symbol() for axis, n in enumerate(fixed))
        return Port(node.name, dtype, tuple(free))
    alike = {(index, 0)}
    for place, user in enumerate(symbol.nodes):
        if not user.inputs or user.inputs[0] not in alike:
            continue
        if _KEEPS_SHAPE.fullmatch(user.op):
            alike.add((place, 0))
        elif user.op == "Convolution" and user.attributes.get("layout") in (None, "NCHW"):
            weight = weights.get(symbol.nodes[user.inputs[1][0]].name)
            if weight is not None and weight.ndim == 4:
                channels = weight.shape[1] * values.integer(user.attributes.get("num_group", 1))
                shape = (sizes.Symbol(), channels, sizes.Symbol(), sizes.Symbol())
                return Port(node.name, dtype or weight.dtype, shape)
    return Port(node.name, dtype)
