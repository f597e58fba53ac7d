"""Opening an ONNX file. One that was imported before needs neither protobuf nor the importer."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hybridize._errors import UnsupportedError
from hybridize._formats import outlines
from hybridize._formats.model import Model
from hybridize._formats.onnx.scanning import Scanned, scan
from hybridize._ops.op import Array
from hybridize._ops.tensor import array_of, wrap
from hybridize._runtime.known_graphs import note, noted

_MOST_COPIED_BYTES = 4 << 20  # of the tensors that are not just the file's bytes
# The key that names a tensor's own file, as protobuf writes it.
_EXTERNAL = b"\x0a\x08location"


def open_onnx(path: Path, input_spec: Any, outputs: Sequence[str] | None) -> Model:
    file = scan(path)
    if input_spec is not None or outputs is not None or _EXTERNAL in file.lean:
        return _importer()(file, input_spec, outputs)
    # A graph does not depend on the values of its weights, since users may change those.
    lengths = {position: len(data) for position, data in file.raw_data.items()}
    key = hashlib.sha256(file.lean).hexdigest(), lengths
    found = noted(key)
    if found is not None and found["name"] == _name(key, file, found["tensors"].values()):
        tensors = {name: wrap(_array(file, *where)) for name, where in found["tensors"].items()}
        return outlines.model_from(
            found["name"], found["outline"], tensors, str(path), lambda: _importer()(file)
        )
    model = _importer()(file)
    if (places := _places(file, model)) is not None:
        name = _name(key, file, places.values())
        if (outline := outlines.outline_of(name, model)) is not None:
            note(key, {"name": name, "tensors": places, "outline": outline})
    return model


def _importer() -> Callable[..., Model]:
    try:
        from hybridize._formats.onnx.read import import_onnx
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("onnx", "google"):
            raise
        raise UnsupportedError(
            "Reading onnx files needs more packages: pip install 'hybridize[onnx]'."
        ) from None
    return import_onnx


def _name(key: object, file: Scanned, places: Collection[Sequence[Any]]) -> str:
    """A digest of all of the file but the data that its weights are."""
    digest, weights = hashlib.sha256(repr(key).encode()), {place[0] for place in places}
    for position, data in file.raw_data.items():
        if position not in weights:
            digest.update(data.data)
    return digest.hexdigest()


def _places(file: Scanned, model: Model) -> dict[str, list[Any]] | None:
    """For each tensor: its initializer's position or else its bytes, its dtype and its shape."""
    positions = {id(data): position for position, data in file.raw_data.items()}
    arrays = {name: array_of(tensor) for name, tensor in model.tensors.items()}
    held = {name: positions[id(a.base)] for name, a in arrays.items() if id(a.base) in positions}
    if sum(a.nbytes for name, a in arrays.items() if name not in held) > _MOST_COPIED_BYTES:
        return None
    return {
        name: [held[name] if name in held else a.tobytes().hex(), a.dtype.str, a.shape]
        for name, a in arrays.items()
    }


def _array(file: Scanned, place: int | str, dtype: str, shape: list[int]) -> Array:
    data: Any = file.raw_data[place] if isinstance(place, int) else bytes.fromhex(place)
    return np.frombuffer(data, dtype).reshape(shape)
