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
from hybridize._capture import front_ends
from hybridize._capture.export import static_function_of
from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError, HybridizeError
from hybridize._formats import server_archives
from hybridize._formats.load import load_with
from hybridize._formats.making.narrowing import with_outputs
from hybridize._formats.running.module import EntryPoint, LoadedModel
from hybridize._formats.save import as_model
from hybridize._formats.untrusted_files import MissingFileError
from hybridize._formats.weights import load_weights
from hybridize._ir import dtypes
from hybridize._ops.tensor import wrap
from hybridize.nn import Module
from hybridize.nn._calls import last_call

_OBJECT = re.compile(r"([\w.]+|.+\.py):([^\W\d][\w.]*)")
_DTYPES = {dtype.name for dtype in dtypes.ALL}


def _size(text: str) -> int | str | None:
    return int(text) if text.isdecimal() else None if text in ("?", "-1") else text


def parse_input(text: str) -> InputSpec:
    """`[NAME:]SHAPE[:DTYPE]`, as in `data:Nx3x224x224`. `?` is a free size; no sizes, a scalar."""
    parts = text.split(":")
    dtype = parts.pop() if len(parts) > 1 and parts[-1] in _DTYPES else "float32"
    shape = parts.pop()
    if parts and re.fullmatch(r"[\d?]+(x[\w?]+)+", parts[-1]):
        known = ", ".join(sorted(_DTYPES))
        raise ArgumentError(f"Cannot read --input {text}: {shape!r} is none of the dtypes {known}.")
    sizes = re.split("," if "," in shape else "x", shape.strip("()[], ")) if shape else []
    if not all(re.fullmatch(r"\d+|[^\W\d]\w*|\?|-1", size.strip()) for size in sizes):
        raise ArgumentError(f"Cannot read --input {text}. Write it as data:Nx3x224x224[:float32].")
    return InputSpec([_size(size.strip()) for size in sizes], dtype, ":".join(parts) or None)


def default_name(name: str) -> str:
    """What a model is called in a server or a library."""
    if not Path(name).exists() and (match := _OBJECT.fullmatch(name)):
        return match[2].rpartition(".")[2]
    path = Path(name).resolve()
    return re.sub(r"-symbol$", "", path.name if path.is_dir() else path.stem, flags=re.I)


def names_object(name: str) -> bool:
    """Whether a name is `module:object`. A file of that name comes first."""
    return not Path(name).exists() and bool(_OBJECT.fullmatch(name))


def open_named(
    name: str, params: Any = None, inputs: Sequence[InputSpec] = (), outputs: Sequence[str] = ()
) -> LoadedModel:
    """A file or, failing that, a zoo name. None of the user's code runs."""
    path = Path(name).expanduser()
    if not path.exists() and name in models.list_models():
        return _loaded(_from_zoo(name, params, inputs), name, outputs)
    if path.suffix.lower() in server_archives.SUFFIXES and path.is_file():
        return server_archives.load_archive(path, params, inputs, outputs)
    try:
        return load_with(name, params, inputs, outputs)
    except MissingFileError as error:
        if not name.isidentifier() or f"read {name}:" not in error.message:
            raise
        zoo = ", ".join(models.list_models())
        raise MissingFileError(f"{error.message} The zoo has {zoo}.") from None


def _loaded(model: Any, name: str, outputs: Sequence[str]) -> LoadedModel:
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


def find_object(name: str, params: Any = None) -> Any:
    """Import `module:object`. A class is called, with no arguments."""
    module, _, attribute = name.rpartition(":")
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
    if params is None:
        return found
    if isinstance(found, Module):
        found.load_state_dict(load_weights(params))
    elif front_end := front_ends.for_object(found):
        weights = load_weights(params).items()
        found.load_state_dict({key: front_end.handed_back(wrap(array)) for key, array in weights})
    elif hasattr(found, "load_parameters"):  # a Gluon block
        found.load_parameters(str(params))
    else:
        raise ArgumentError(f"--params needs a module, but {attribute} is not one.")
    return found


def knows_inputs(found: Any) -> bool:
    """False for a function or module that has neither an input spec nor a call to go by."""
    if isinstance(found, LoadedModel | EntryPoint) or not callable(found):
        return True
    static = static_function_of(found)
    if static is not None and (static.input_spec or static.example is not None):
        return True
    return isinstance(found, Module) and last_call(found) is not None


def from_object(
    found: Any, name: str, inputs: Sequence[InputSpec], outputs: Sequence[str], with_training: bool
) -> LoadedModel:
    return _loaded(as_model(found, list(inputs) or None, with_training), name, outputs)
