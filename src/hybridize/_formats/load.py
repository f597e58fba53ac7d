"""`hz.load`: finds a model's file and its format.

What a plain `.hz` file does not need is imported on demand, since a program starts by loading one.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError
from hybridize._formats.hz.archive import read_archive
from hybridize._formats.model import Model
from hybridize._formats.running.module import LoadedModel, snapshot
from hybridize._formats.untrusted_files import (
    as_path,
    format_error,
    open_file,
    read_head,
    read_json,
)
from hybridize._ops import devices
from hybridize._ops.mode import eagerly
from hybridize._ops.narrow import check_format

_BY_SUFFIX = {".hz": "hz", ".onnx": "onnx", ".pdmodel": "paddle"}
_WEIGHTS = (".params", ".pdparams", ".pdiparams", ".safetensors", ".npz", ".pt", ".pth")
_KNOWN = "a .hz or .onnx file, MXNet's *-symbol.json, or Paddle's .pdmodel or .json"


def load(
    path: Any,
    params: Any = None,
    *,
    input_spec: Any = None,
    outputs: Any = None,
    weights: str | None = None,
    device: Any = None,
) -> LoadedModel:
    """Open a `.hz`, ONNX, MXNet or Paddle model, or a folder that holds one, in inference mode.

    `params` names the weights where they are not beside the file. `input_spec` gives shapes that
    the file lacks, and `outputs` names the values to return. `weights` names a narrow form for the
    large weights, such as "int8". They go to `device`.
    """
    check_format(weights)
    device = None if device is None else devices.available(device)
    file = _find(as_path(path))
    with eagerly():
        model = _read(
            file, None if params is None else as_path(params), input_spec, _output_names(outputs)
        )
    model = with_weights(model, weights)
    return model if device is None else model.to(device=device)


def with_weights(model: LoadedModel, weights: str | None) -> LoadedModel:
    """The model with its large weights in this narrow form, if one is named."""
    check_format(weights)
    if weights is None:
        return model
    from hybridize._formats.making.narrow_weights import narrowed_model

    with eagerly():
        whole = snapshot(model, {name: name for name in model.entry_points}, None, False)
        return LoadedModel(narrowed_model(whole, weights))


def _read(file: Path, params: Path | None, input_spec: Any, names: list[str] | None) -> LoadedModel:
    kind = _format_of(file)
    if kind == "hz":
        model = LoadedModel(_read_hz(file, input_spec, names))
    elif kind == "onnx":
        model = LoadedModel(_importer(kind)(file, input_spec, names))
    else:
        return LoadedModel(_importer(kind)(file, params, input_spec, names))
    if params is not None:
        from hybridize._formats.weights import load_weights

        model.load_state_dict(load_weights(params))
    return model


def load_with(
    path: Any, params: Any, inputs: Sequence[InputSpec], outputs: Sequence[str]
) -> LoadedModel:
    """`load` with the lists that a command line gives, which may be empty."""
    specs: Any = {s.name: s for s in inputs} if all(s.name for s in inputs) else list(inputs)
    return load(path, params, input_spec=specs or None, outputs=list(outputs) or None)


def _output_names(outputs: Any) -> list[str] | None:
    if outputs is None:
        return None
    several = isinstance(outputs, Iterable) and not isinstance(outputs, str)
    names = list(outputs) if several else [outputs]
    if not names or not all(isinstance(name, str) for name in names):
        raise ArgumentError(f"outputs must be a name or a list of names, not {outputs!r}.")
    return names


def _importer(kind: str) -> Callable[..., Model]:
    """Each is slow to import."""
    if kind == "mxnet":
        from hybridize._formats.mxnet import import_mxnet

        return import_mxnet
    if kind == "paddle":
        from hybridize._formats.paddle import import_paddle

        return import_paddle
    from hybridize._formats.onnx.opening import open_onnx

    return open_onnx


def _read_hz(path: Path, input_spec: Any, outputs: list[str] | None) -> Model:
    with open_file(path) as file:
        model = read_archive(file, path)
    if input_spec is None and outputs is None:
        return model
    from hybridize._formats.making.narrowing import with_outputs, with_spec

    entries = model.entries
    if outputs is not None:
        entries = with_outputs(entries, outputs, model.source)
    return dataclasses.replace(model, entries=with_spec(entries, input_spec, model.source))


def _find(path: Path) -> Path:
    """The model's file, given itself, its folder, or the prefix that MXNet and Paddle save by."""
    if path.is_dir():
        found = [file for file in _listing(path) if _looks_like_model(file)]
        if not found:
            raise format_error(path, f"this folder holds no model. A model is {_KNOWN}.")
    elif not path.exists():
        endings = ("-symbol.json", ".json", *_BY_SUFFIX)
        names = {(path.name + ending).lower() for ending in endings}
        found = [
            f for f in _listing(path.parent) if f.name.lower() in names and _looks_like_model(f)
        ]
    else:
        return path
    # Gluon's `export` writes one model in both forms.
    twins = {f"{file.stem}-symbol.json" for file in found if file.suffix == ".hz"}
    found = [file for file in found if file.name not in twins]
    if len(found) > 1:
        listed = ", ".join(file.name for file in found)
        raise format_error(path, f"it could mean several models ({listed}). Name one of them.")
    return found[0] if found else path


def _listing(folder: Path) -> list[Path]:
    try:
        # Hidden files are editors' and archivers' leftovers, or saves that were cut short.
        return sorted(f for f in folder.iterdir() if not f.name.startswith(".") and f.is_file())
    except (OSError, ValueError):
        return []


def _looks_like_model(file: Path) -> bool:
    name = file.name.lower()
    if file.suffix.lower() in _BY_SUFFIX or name.endswith("-symbol.json") or name == "__model__":
        return True
    try:
        return name.endswith(".json") and _json_format(read_json(file)) is not None
    except ValueError:
        # A damaged graph is still the model, if its weights lie beside it.
        return any(f.name.lower() == name[:-4] + "pdiparams" for f in _listing(file.parent))


def _json_format(document: Any) -> str | None:
    if isinstance(document, Mapping) and "program" in document and "base_code" in document:
        return "paddle"
    if isinstance(document, Mapping) and "nodes" in document and "heads" in document:
        return "mxnet"
    return None


def _format_of(file: Path) -> str:
    head, suffix = read_head(file), file.suffix.lower()
    if not head:
        raise format_error(file, "the file is empty.")
    if suffix in _WEIGHTS or file.name.endswith(".index.json"):
        raise format_error(
            file, f"it holds weights without a graph. Use hz.load_weights, or name {_KNOWN}."
        )
    if head.startswith(b"PK\x03\x04"):
        return "hz"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if suffix == ".json" or head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
        kind = _json_format(read_json(file))
    else:
        # The first field of ONNX's message is its version; that of Paddle's is a block.
        kind = {0x08: "onnx", 0x0A: "paddle"}.get(head[0])
    if kind is None:
        raise format_error(file, f"its format is unknown. A model is {_KNOWN}.")
    return kind
