"""The MXNet Model Server's `.mar` and `.model` archives. Their handler code is never unpacked."""

from __future__ import annotations

import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from hybridize._capture.spec import InputSpec
from hybridize._errors import HybridizeError
from hybridize._formats.load import load_with
from hybridize._formats.running.module import LoadedModel
from hybridize._formats.untrusted_files import format_error, open_file, parse_json, reading_zip

SUFFIXES = (".mar", ".model")
_GRAPHS = ("-symbol.json", ".onnx")


def load_archive(
    path: Path, params: Any, inputs: Sequence[InputSpec], outputs: Sequence[str]
) -> LoadedModel:
    """The graph, with the shapes in `signature.json` and the labels in `synset.txt`."""
    with tempfile.TemporaryDirectory() as folder:
        with open_file(path) as file, reading_zip(file, path) as archive:
            members = _members(archive, path)
            graph = _unpack(archive, members, Path(folder), path)
            lowered = {name.lower(): member for name, member in members.items()}
            signature, synset = (
                archive.read(lowered[name]) if name in lowered else None
                for name in ("signature.json", "synset.txt")
            )
        specs, takes_images = _signature(signature, path) if signature else ([], False)
        specs = list(inputs) or specs
        try:
            loaded = load_with(graph, params, specs, outputs)
        except HybridizeError as error:
            raise type(error)(error.message.replace(folder, str(path))) from None
    model = loaded._program.model
    if synset:
        lines = synset.decode(json.detect_encoding(synset), "replace").rstrip().splitlines()
        model.labels = [line.strip() for line in lines]
    if takes_images:
        # The stock vision handler resizes to the signature's shape and keeps pixels at 0 to 255.
        size = list(specs[0].shape[-2:]) if specs else [None]
        fixed = {"resize": size} if all(isinstance(n, int) for n in size) else {}
        model.preprocess = {"std": 1 / 255, **fixed}
    if any(name.endswith(".py") for name in members):
        warnings.warn(
            f"The handler code in {path} is not run. If it changes inputs or outputs, as by "
            "normalising pixels, the client must do that instead.",
            stacklevel=2,
        )
    return loaded


def _members(archive: zipfile.ZipFile, path: Path) -> dict[str, zipfile.ZipInfo]:
    """The files by their bare names, so that none can be written outside the folder."""
    members: dict[str, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        name = PurePosixPath(member.filename.replace("\\", "/")).name
        if member.is_dir() or name.startswith("."):
            continue
        if name in members and name.lower().endswith((*_GRAPHS, ".params")):
            raise format_error(path, f"it holds two files named {name}.")
        members.setdefault(name, member)
    return members


def _unpack(
    archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo], folder: Path, path: Path
) -> Path:
    """Write the graph and its weights, and return the graph's file."""
    by_kind = ([name for name in members if name.lower().endswith(end)] for end in _GRAPHS)
    graphs = next(filter(None, by_kind), [])
    if len(graphs) != 1:
        raise format_error(
            path,
            f"it must hold one *-symbol.json or .onnx graph, but has {len(graphs)}. Code in an "
            "archive is never run: name a model that is written in Python as module:object.",
        )
    weights = [name for name in members if name.lower().endswith(".params")]
    if "MANIFEST.json" in members:
        manifest = parse_json(archive.read(members["MANIFEST.json"]), path)
        about = manifest.get("Model") if isinstance(manifest, dict) else None
        if isinstance(about, dict) and about.get("Parameters") in weights:
            weights = [about["Parameters"]]
    for name in graphs + weights:
        with archive.open(members[name]) as source, (folder / name).open("wb") as copy:
            shutil.copyfileobj(source, copy)
    return folder / graphs[0]


def _signature(data: bytes, path: Path) -> tuple[list[InputSpec], bool]:
    """The inputs, and whether they are images. A size of 0 is free, and so is a batch of 1."""
    document = parse_json(data, path)
    try:
        specs = []
        for item in document["inputs"]:
            shape = [size or None for size in item["data_shape"]]
            shape[:1] = [None if size == 1 else size for size in shape[:1]]
            specs.append(InputSpec(shape, name=str(item["data_name"])))
        return specs, str(document.get("input_type")).startswith("image/")
    except (KeyError, TypeError, ValueError):
        cause = "its signature.json must list inputs, each with a data_name and a data_shape."
        raise format_error(path, cause) from None
