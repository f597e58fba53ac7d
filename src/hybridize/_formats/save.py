"""`hz.save`."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._files import atomic_write
from hybridize._formats import extras
from hybridize._formats.hz.archive import write_archive
from hybridize._formats.making.from_capture import record
from hybridize._formats.making.from_program import program_model
from hybridize._formats.making.narrow_weights import narrowed_model
from hybridize._formats.making.narrowing import specs_by_entry
from hybridize._formats.model import MAIN, Model
from hybridize._formats.running.module import EntryPoint, LoadedModel, snapshot
from hybridize._formats.untrusted_files import as_path
from hybridize._ops.mode import eagerly
from hybridize._ops.narrow import check_format
from hybridize.static import Program


def save(
    model: Any,
    path: Any,
    input_spec: Any = None,
    *,
    preprocess: Any = None,
    labels: Any = None,
    assets: Any = None,
    weights: str | None = None,
) -> None:
    """Write a module, a function or a dict of entry points as `.hz` or, by suffix, `.onnx`.

    Without `input_spec`, the inputs have the last call's ranks and dtypes, and free sizes.
    `preprocess` holds the arguments of `data.preprocess_image`, `labels` names the classes, and
    `assets` maps names to bytes, text or paths. `weights` names a narrow form for the large
    weights, such as "int8". If saving fails, an older file stays whole.
    """
    file = as_path(path)
    is_onnx = _is_onnx(file)
    check_format(weights)
    if is_onnx and weights is not None:
        raise ArgumentError(f"weights={weights!r} needs a .hz file. For ONNX, leave it out.")
    given: dict[str, Any] = {}
    if preprocess is not None:
        given["preprocess"] = extras.checked_preprocess(preprocess)
    if labels is not None:
        given["labels"] = extras.checked_labels(labels)
    if assets is not None:
        given["assets"] = extras.checked_assets(assets)
    with eagerly():
        saved = as_model(model, input_spec, not is_onnx and weights is None)
        saved = dataclasses.replace(narrowed_model(saved, weights) if weights else saved, **given)
        if is_onnx:
            data = _exporter()(saved).SerializeToString()
            with atomic_write(file) as temporary:
                temporary.write_bytes(data)
        else:
            with atomic_write(file) as temporary, temporary.open("wb") as stream:
                write_archive(saved, stream)


def _is_onnx(file: Path) -> bool:
    if file.suffix.lower() not in (".hz", ".onnx"):
        raise ArgumentError(f"Cannot tell the format of {file}. End its name with .hz or .onnx.")
    return file.suffix.lower() == ".onnx"


def _exporter() -> Any:
    try:
        from hybridize._formats.onnx.write.export import export_onnx
    except ModuleNotFoundError:
        raise UnsupportedError(
            "Writing ONNX needs more packages: pip install 'hybridize[onnx]'."
        ) from None
    return export_onnx


def as_model(model: Any, input_spec: Any = None, with_training: bool = False) -> Model:
    """The graphs and present weights of whatever `save` takes. Every entry has its routine."""
    if isinstance(model, Program):
        return program_model(model, input_spec, with_training)
    targets = dict(model) if isinstance(model, Mapping) else {MAIN: model}
    for name, target in targets.items():
        if not isinstance(name, str) or not name.isidentifier() or not callable(target):
            hint = " The model comes before the path." if isinstance(model, str | Path) else ""
            raise ArgumentError(
                "A model is a module, a function, or a dict from names to these, "
                f"but got {name!r}: {type(target).__name__}.{hint}"
            )
        if name != MAIN and (
            name.startswith("_") or name == "training" or hasattr(LoadedModel, name)
        ):
            raise ArgumentError(f"Modules already have a {name!r}. Rename this entry point.")
    if not targets:
        raise ArgumentError("There is nothing to save. Give at least one entry point.")
    loaded = _as_loaded(model, targets)
    if loaded is not None:
        return snapshot(*loaded, input_spec, with_training)
    return record(targets, specs_by_entry(list(targets), input_spec), with_training)


def _as_loaded(model: Any, targets: dict[str, Any]) -> tuple[LoadedModel, dict[str, str]] | None:
    """The loaded model that all the targets belong to, and the entry point behind each name."""
    if isinstance(model, LoadedModel):
        return model, {name: name for name in model.entry_points}
    points = list(targets.values())
    if all(isinstance(p, EntryPoint) and p.model is points[0].model for p in points):
        return points[0].model, {name: point.name for name, point in targets.items()}
    return None
