"""Weights in Paddle's own format, and finding the model behind a prefix."""

from __future__ import annotations

import io
import os
import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np

import hybridize as hz
from hybridize._errors import DTypeError
from hybridize._files import MissingFileError, atomic_write
from hybridize._formats.paddle.pdparams import PROGRAM_NAMES, read_object
from hybridize._ops.mode import eagerly
from hybridize.compat._common import check_arguments
from hybridize.compat.paddle._parameters import convert_parameters
from hybridize.compat.paddle._tensor import as_argument


def _stored(item: Any) -> Any:
    if isinstance(item, hz.Tensor | np.ndarray):
        return np.array(item, order="C")
    if isinstance(item, dict):
        return {key: _stored(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_stored(value) for value in item]
    if not isinstance(item, int | float | str | np.generic | None):
        raise DTypeError(
            f"paddle.save stores plain data, not a {type(item).__name__}. Save its state_dict()."
        )
    return item.item() if isinstance(item, np.generic) else item


def save(obj: Any, path: Any, protocol: int = 4) -> None:
    """Write a file that Paddle itself can load."""
    stored = _stored(obj)
    if isinstance(obj, dict) and obj and all(isinstance(v, hz.nn.Parameter) for v in obj.values()):
        stored[PROGRAM_NAMES] = {key: getattr(value, "name", key) for key, value in obj.items()}
    if isinstance(path, io.BytesIO):
        pickle.dump(stored, path, protocol)
        return
    with atomic_write(with_folder(path)) as temporary:
        temporary.write_bytes(pickle.dumps(stored, protocol))


def _restored(item: Any) -> Any:
    if isinstance(item, dict):
        return {key: _restored(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return type(item)(map(_restored, item))
    return as_argument(item)


def load(path: Any, *, return_numpy: bool = False) -> Any:
    """Read what `paddle.save` wrote, without running any code from the file."""
    stored = read_object(path)
    with eagerly():
        return stored if return_numpy else _restored(stored)


def with_folder(path: Any) -> Any:
    file = Path(path)
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


def export(model: Any, prefix: Any, input_spec: Any = None) -> None:
    hz.save(model, with_folder(f"{os.fspath(prefix)}.hz"), input_spec)


def load_model(path: Any, params: Any = None) -> Any:
    """Paddle's own files for a prefix, a file or a folder, or else our `.hz` for them."""
    given = Path(path)
    prefix = str(given.with_suffix("") if given.suffix in (".json", ".pdmodel", ".hz") else given)
    ours = Path(f"{prefix}.hz")
    for file in (given, Path(f"{prefix}.json"), Path(f"{prefix}.pdmodel")):
        if file.is_file() and file != ours:
            if ours.is_file() and ours.stat().st_mtime > file.stat().st_mtime:
                warnings.warn(
                    f"Loading {file}, although {ours} is newer. Remove one.", stacklevel=5
                )
            return hz.load(file, params)
    if ours.is_file():
        return hz.load(ours, params if params and Path(params).suffix == ".pdparams" else None)
    if given.is_dir():
        return hz.load(given, params)
    raise MissingFileError(
        f"There is no {prefix}.json, {prefix}.pdmodel or {ours}. Check the path."
    )


def load_trainable(path: Any, model_filename: Any, params_filename: Any) -> Any:
    """A model with Paddle's parameters. With file names, `path` is their folder."""
    params = None if params_filename is None else f"{path}/{params_filename}"
    model = load_model(path if model_filename is None else f"{path}/{model_filename}", params)
    convert_parameters(model)
    return model


check_arguments(globals())
