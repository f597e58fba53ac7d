"""Text models on the command line: converting one, and answering a prompt."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from pathlib import Path
from typing import Any

from hybridize._errors import UnsupportedError
from hybridize._formats.running.module import EntryPoint, LoadedModel
from hybridize._printable import printable
from hybridize._text.model import TextModel
from hybridize._text.settings import Settings

_USUAL_COUNT = 256
_ENTRY = "generate"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # which could steer a terminal
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_OUR_FILES = re.compile(r"\.(hz|onnx|pdmodel|mar|model)$|-symbol\.json$", re.I)


def names_language_model(name: str) -> bool:
    """A checkpoint's folder, or `owner/model` where no such path could be meant."""
    path = Path(name).expanduser()
    if path.is_dir():
        has_graph = any(_OUR_FILES.search(file.name) for file in path.iterdir())
        has_weights = any(path.glob("*.safetensors")) or any(path.glob("*.bin"))
        return (path / "config.json").is_file() and (has_weights or not has_graph)
    if not _HUB_NAME.fullmatch(name) or _OUR_FILES.search(name) or name.endswith(".json"):
        return False
    # MXNet and Paddle models are named by the prefix of their files.
    return not path.exists() and not any(path.parent.glob(f"{path.name}[.-]*"))


def from_transformers(name: str) -> LoadedModel:
    from hybridize._formats.save import as_model

    try:
        from hybridize._torch import language_models
    except ModuleNotFoundError:
        raise UnsupportedError(
            f"Converting the language model {name} needs more packages: "
            "pip install 'hybridize[text,torch]' transformers."
        ) from None
    decoder, assets = language_models.load(str(Path(name).expanduser()))
    model = as_model({_ENTRY: decoder.generate}, {_ENTRY: language_models.INPUTS})
    return LoadedModel(dataclasses.replace(model, assets=assets, source=name))


def answer(point: EntryPoint, prompt: str, settings: Settings, is_raw: bool) -> None:
    """Print the text as it is written."""
    model = TextModel(point)
    if is_raw or not model.chat_source:
        inputs, _, writing = model.complete(prompt, settings, _USUAL_COUNT)
    else:
        inputs, _, writing = model.chat([{"role": "user", "content": prompt}], settings)
    items: Any = point.flat(*inputs)
    with contextlib.closing(items):
        while writing.finish_reason is None:
            item = next(items, None)
            text = writing.end() if item is None else writing.add(item[0].item())
            print(_CONTROLS.sub(lambda found: printable(found[0]), text), end="", flush=True)
    print()
