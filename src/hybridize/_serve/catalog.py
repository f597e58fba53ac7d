"""The models that a server was started with, and reloading their files."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hybridize._capture.spec import InputSpec
from hybridize._errors import ArgumentError
from hybridize._formats import model_names
from hybridize._formats.load import with_weights
from hybridize._formats.model import MAIN
from hybridize._formats.running.module import LoadedModel
from hybridize._serve.endpoints import Endpoint, PythonEndpoint, TextEndpoint, endpoint_of, log
from hybridize._serve.limits import Limits

_POLL_SECONDS = 0.5
_NAMED = re.compile(r"([\w.-]+)=(.+)", re.S)
_WEIGHTS = re.compile(r"\.(params|pdiparams|pdparams|data|onnx_data)$", re.I)

# Imports `module:object` and gives it its weights.
Finder = Callable[[str, Path | None], object]


@dataclass(frozen=True)
class Origin:
    """One model as the command line gives it."""

    name: str
    model: str
    params: Path | None
    inputs: list[InputSpec]
    outputs: list[str]
    entry: str | None
    find_object: Finder
    weights: str | None = None


def origins(
    models: Sequence[str],
    find_object: Finder,
    params: Sequence[str],
    inputs: Sequence[str],
    outputs: Sequence[str],
    entries: Sequence[str],
    weights: Sequence[str] = (),
) -> list[Origin]:
    """Read `[NAME=]MODEL` arguments. An option's value is for every model, or is `NAME=VALUE`."""
    named: dict[str, str] = {}
    for text in models:
        match = None if Path(text).exists() else _NAMED.fullmatch(text)
        name, model = match.groups() if match else (model_names.default_name(text), text)
        if name in named:
            raise ArgumentError(
                f"{named[name]} and {model} would both be served as {name!r}. "
                f"Name one of them, as in other={model}."
            )
        named[name] = model

    def chosen(values: Sequence[str], name: str) -> list[str]:
        parts = [(value, *value.partition("=")) for value in values]
        own = [rest for _, owner, equals, rest in parts if equals and owner == name]
        return own or [
            value for value, owner, equals, _ in parts if not (equals and owner in named)
        ]

    return [
        Origin(
            name,
            model,
            next(map(Path, reversed(chosen(params, name))), None),
            [model_names.parse_input(text) for text in chosen(inputs, name)],
            chosen(outputs, name),
            next(reversed(chosen(entries, name)), None),
            find_object,
            next(reversed(chosen(weights, name)), None),
        )
        for name, model in named.items()
    ]


class Served:
    """A model's endpoints by name. Reloading replaces them at once; requests keep the old ones."""

    def __init__(self, origin: Origin, limits: Limits) -> None:
        self.origin, self.limits = origin, limits
        self._seen = self._tried = self._stamp()
        self.endpoints = self._open()

    def _open(self) -> dict[str, Endpoint]:
        origin, name = self.origin, self.origin.name
        if not model_names.names_object(origin.model):
            loaded = model_names.open_named(
                origin.model, origin.params, origin.inputs, origin.outputs
            )
            return self._endpoints(with_weights(loaded, origin.weights))
        target = origin.find_object(origin.model, origin.params)

        def capture(specs: list[InputSpec]) -> LoadedModel:
            model = model_names.from_object(target, origin.model, specs, origin.outputs, False)
            return with_weights(model, origin.weights)

        if origin.inputs or model_names.knows_inputs(target):
            return self._endpoints(capture(origin.inputs))
        return {name: PythonEndpoint(name, target, capture, self.limits)}

    def _endpoints(self, loaded: LoadedModel) -> dict[str, Endpoint]:
        name, entries = self.origin.name, loaded.entry_points
        if self.origin.entry or len(entries) == 1:
            points = {name: loaded.entry_point(self.origin.entry)}
        else:
            points = {name if e == MAIN else f"{name}.{e}": loaded.entry_point(e) for e in entries}
        return {key: endpoint_of(key, point, self.limits) for key, point in points.items()}

    def _stamp(self) -> object:
        """Something that changes when the model's file or its weights do."""
        if model_names.names_object(self.origin.model):
            return None
        path = Path(self.origin.model).expanduser()
        stem = re.sub(r"-symbol$", "", path.stem, flags=re.I) if path.is_file() else path.name
        try:
            folder = path if path.is_dir() else path.parent
            files = [f for f in folder.iterdir() if _belongs(f, path, stem)]
            files += [self.origin.params] if self.origin.params else []
            return {(f, s.st_ino, s.st_size, s.st_mtime_ns) for f in files for s in [f.stat()]}
        except OSError:
            return None

    def refresh(self) -> bool | None:
        """Reload files that have changed and then kept still. Returns whether that worked."""
        before, self._seen = self._seen, self._stamp()
        if self._seen != before or self._seen == self._tried:
            return None
        self._tried = self._seen
        try:
            self.endpoints = self._open()
        except Exception as error:
            log.error("%s was not reloaded, and the old model stays: %s", self.origin.name, error)
            return False
        log.info("%s was reloaded.", self.origin.name)
        return True


def _belongs(file: Path, model: Path, stem: str) -> bool:
    """`model` is a file, a folder, or the prefix that MXNet and Paddle save by."""
    name = file.name
    is_graph = name.lower().endswith((".hz", ".onnx", ".pdmodel", ".json"))
    if file.parent == model:
        return not name.startswith(".") and (is_graph or bool(_WEIGHTS.search(name)))
    if file == model or not name.startswith((stem + ".", stem + "-")):
        return file == model
    return bool(_WEIGHTS.search(name)) or (is_graph and not model.exists())


class Catalog:
    def __init__(self, given: Sequence[Origin], limits: Limits) -> None:
        self.models = [Served(origin, limits) for origin in given]
        names = self.names()
        for name in {name for name in names if names.count(name) > 1}:
            raise ArgumentError(f"Two entry points would be served as {name!r}. Rename a model.")

    def names(self) -> list[str]:
        return [name for served in self.models for name in served.endpoints]

    def text_endpoints(self) -> list[TextEndpoint]:
        endpoints = (e for served in self.models for e in served.endpoints.values())
        return [endpoint for endpoint in endpoints if isinstance(endpoint, TextEndpoint)]

    def find(self, name: str) -> tuple[str, Endpoint] | None:
        """The name of the model that has this endpoint, and the endpoint."""
        for served in self.models:
            if endpoint := served.endpoints.get(name):
                return served.origin.name, endpoint
        return None

    def watch(self, stop: threading.Event, count: Callable[[str, bool], None]) -> None:
        while not stop.wait(_POLL_SECONDS):
            for served in self.models:
                if (worked := served.refresh()) is not None:
                    count(served.origin.name, worked)
