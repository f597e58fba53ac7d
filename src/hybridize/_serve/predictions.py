"""The bodies of the MXNet Model Server's `/predictions`: JSON, `.npy` or an image."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from python_multipart import FormParser
from python_multipart.multipart import parse_options_header
from starlette.responses import Response

from hybridize._errors import HybridizeError
from hybridize._formats.model import Port
from hybridize._formats.running import inputs
from hybridize._formats.weights import read_npy
from hybridize._ir import Symbol, dtypes
from hybridize._ops.op import Array
from hybridize._serve import tensors
from hybridize._serve.classes import likeliest_classes
from hybridize._serve.endpoints import Endpoint
from hybridize._serve.limits import Refusal, public_text

_JSON_STARTS = '[{"-0123456789tfn'
_UNNAMED = ("data", "body")


class Prediction:
    """One request, with its `arrays` in the model's order."""

    timeout = math.inf

    def __init__(self, endpoint: Endpoint, headers: Mapping[str, str], body: bytes) -> None:
        self.endpoint, ports = endpoint, endpoint.ports
        kind, options = parse_options_header(headers.get("content-type", ""))
        if kind.lower() == b"multipart/form-data":
            parts = _form(body, options.get(b"boundary"), len(ports) + len(endpoint.unused))
        else:
            parts = {"data": body}
        given = {name: _decoded(part) for name, part in parts.items()}
        if len(given) == 1 and isinstance(document := next(iter(given.values())), dict):
            given = document
        if len(given) == len(ports) == 1 and next(iter(given)) in _UNNAMED:
            given = {ports[0].name: next(iter(given.values()))}
        given = {name: item for name, item in given.items() if name not in endpoint.unused}
        pairs = zip(ports, tensors.match_names(ports, given), strict=True)
        self.arrays = [self._array(port, given[name]) for port, name in pairs]
        seen: dict[Symbol, tuple[str, int]] = {}
        for port, array in zip(ports, self.arrays, strict=True):
            tensors.check_shape(port, array.shape, seen)

    def _array(self, port: Port, item: Any) -> Array:
        if not isinstance(item, bytes):
            return tensors.from_json(port.name, item, port.dtype)
        try:
            if item.startswith(b"\x93NUMPY"):
                array = read_npy(item, "the array", Path("the body"))
            else:
                array = inputs.image_input(item, port, self.endpoint.preprocess)
        except (HybridizeError, ValueError) as error:
            if isinstance(error.__cause__, Image.DecompressionBombError | Warning):
                limit = self.endpoint.limits.pixels
                raise Refusal(413, f"Input {port.name!r} has more than {limit} pixels.") from None
            text = f"Input {port.name!r} must be JSON, .npy or an image. {public_text(error)}"
            raise Refusal(400, text) from None
        return _converted(port, array)

    def check_outputs(self, ports: Sequence[Port]) -> None:
        """This protocol cannot name any."""

    def reply(self, outputs: dict[str, Array]) -> Response:
        labels, first = self.endpoint.labels, next(iter(outputs.values()), np.zeros(()))
        if labels and (best := likeliest_classes(first, labels)):
            rows = [[{"class": name, "probability": p} for name, p in row] for row in best]
            text = json.dumps(rows[0] if len(rows) == 1 else rows)
        elif len(outputs) == 1:
            text = tensors.nested_json(first)
        else:
            members = [f"{json.dumps(k)}:{tensors.nested_json(a)}" for k, a in outputs.items()]
            text = f"{{{','.join(members)}}}"
        return Response(text, media_type="application/json")


def _decoded(part: bytes) -> Any:
    """curl says little about what it sends, so the bytes decide. All but JSON stays as it is."""
    start = part[:256].decode(json.detect_encoding(part), "replace").lstrip()[:1]
    return tensors.parse_json(part) if start in _JSON_STARTS else part


def _form(body: bytes, boundary: bytes | None, most: int) -> dict[str, bytes]:
    parts: dict[str, bytes] = {}

    def add(raw_name: bytes | None, data: bytes | None) -> None:
        name = (raw_name or b"").decode(errors="replace")
        if name in parts or len(parts) > most:
            raise Refusal(400, f"The form must have one part for each of the {most} inputs.")
        parts[name] = data or b""

    try:
        parser = FormParser(
            "multipart/form-data",
            lambda field: add(field.field_name, field.value),
            lambda file: add(file.field_name, file.file_object.getvalue()),  # type: ignore[union-attr]
            boundary=boundary,
            config={"MAX_MEMORY_FILE_SIZE": len(body)},
        )
        parser.write(body)
        parser.finalize()
    except ValueError:
        raise Refusal(400, "The body is not a valid multipart form.") from None
    return parts


def _converted(port: Port, array: Array) -> Array:
    """Any number may become a float; other conversions must keep every value."""
    dtype = port.dtype or (dtypes.float32 if array.dtype.kind == "f" else array.dtype)
    if array.dtype.kind == "b":
        array = np.asarray(array.view(np.uint8) != 0)
    with np.errstate(all="ignore"):
        converted = array.astype(dtype, copy=False)
    if dtype.kind == "f":
        is_kept = np.array_equal(np.isfinite(converted), np.isfinite(array))
    else:
        is_kept = array.dtype.kind != "f" and np.array_equal(converted, array)
    if not is_kept:
        raise Refusal(400, f"Input {port.name!r} must be {dtype}, not {array.dtype}.")
    return converted
