"""Models as the command line names them: a file, a zoo name or `module:object`."""

from __future__ import annotations

import dataclasses
import importlib
import os
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hybridize import models
from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError, HybridizeError
from hybridize._formats.adapting import with_outputs
from hybridize._formats.loaded import LoadedModel
from hybridize._formats.loading import load
from hybridize._formats.saving import as_model
from hybridize._formats.weights import load_weights
from hybridize._ir import dtypes
from hybridize.nn import Module

_OBJECT = re.compile(r"([\w.]+|.+\.py):([^\W\d][\w.]*)")
_DTYPES = {dtype.name for dtype in dtypes.ALL}


def _size(text: str) -> int | str | None:
    return int(text) if text.isdecimal() else None if text in ("?", "-1") else text


def parse_input(text: str) -> InputSpec:
    """`[NAME:]SHAPE[:DTYPE]`, as in `data:Nx3x224x224`. `?` is a free size; no sizes, a scalar."""
    parts = text.split(":")
    dtype = parts.pop() if len(parts) > 1 and parts[-1] in _DTYPES else "float32"
    shape = parts.pop()
    sizes = re.split("," if "," in shape else "x", shape.strip("()[], ")) if shape else []
    if not all(re.fullmatch(r"\w+|\?|-1", size.strip()) for size in sizes):
        raise ArgumentError(f"Cannot read --input {text}. Write it as data:Nx3x224x224[:float32].")
    return InputSpec([_size(size.strip()) for size in sizes], dtype, ":".join(parts) or None)


def default_name(name: str) -> str:
    """What a model is called in a server or a library."""
    if not Path(name).exists() and (match := _OBJECT.fullmatch(name)):
        return match[2].rpartition(".")[2]
    path = Path(name).resolve()
    return re.sub(r"-symbol$", "", path.name if path.is_dir() else path.stem, flags=re.I)


def open_named(
    name: str, params: Any = None, inputs: Sequence[InputSpec] = (), outputs: Sequence[str] = ()
) -> LoadedModel:
    """A file of that name comes first. Only `module:object` runs any of the user's code."""
    is_file, match = Path(name).exists(), _OBJECT.fullmatch(name)
    if is_file or not (match or name in models.list_models()):
        by_name = all(spec.name for spec in inputs)
        specs: Any = {spec.name: spec for spec in inputs} if by_name else list(inputs)
        return load(name, params, input_spec=specs or None, outputs=list(outputs) or None)
    model = (
        _from_python(*match.groups(), params, inputs) if match else _from_zoo(name, params, inputs)
    )
    entries = with_outputs(model.entries, list(outputs), name) if outputs else model.entries
    return LoadedModel(dataclasses.replace(model, entries=entries, source=name))


def _from_zoo(name: str, params: Any, inputs: Sequence[InputSpec]) -> Any:
    net = models.get_model(name, pretrained=params or True)
    model = as_model(net, list(inputs) or [InputSpec(["N", 3, "H", "W"], name="image")], True)
    try:
        labels = models.imagenet_labels()
    except HybridizeError as error:
        warnings.warn(f"The classes will have numbers for names: {error.message}", stacklevel=2)
        labels = None
    return dataclasses.replace(model, preprocess=net.preprocess, labels=labels)


def _from_python(module: str, attribute: str, params: Any, inputs: Sequence[InputSpec]) -> Any:
    is_path = module.endswith(".py")
    sys.path.insert(0, str(Path(module).resolve().parent) if is_path else os.getcwd())
    module = Path(module).stem if is_path else module
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ArgumentError(f"Cannot import {module}: {error}. Run from its folder.") from None
    for part in attribute.split("."):
        if not hasattr(found, part):
            raise ArgumentError(f"The module {module} has no {attribute}.")
        found = getattr(found, part)
    found = found() if isinstance(found, type) else found
    if params is not None:
        if not isinstance(found, Module):
            raise ArgumentError(f"--params needs a module, but {attribute} is not one.")
        found.load_state_dict(load_weights(params))
    return as_model(found, list(inputs) or None, True)
