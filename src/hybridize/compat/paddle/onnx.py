"""`paddle.onnx`."""

from __future__ import annotations

import os
from typing import Any

import hybridize as hz
from hybridize.compat._common import publish
from hybridize.compat.paddle import _files, jit


def export(layer: Any, path: Any, input_spec: Any = None, opset_version: int = 9) -> None:
    """Write `path + ".onnx"`, in the operator set of `hz.save` whichever is asked for."""
    file = _files.with_folder(f"{os.fspath(path)}.onnx")
    hz.save(jit._saved(layer), file, jit._specs(input_spec))


__getattr__, __dir__ = publish(globals())
