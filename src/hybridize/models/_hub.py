"""Files from the Hugging Face hub."""

from __future__ import annotations

import json
import os
from pathlib import Path

from hybridize._errors import FormatError, HybridizeError
from hybridize.models._classifier import IMAGENET_CLASSES


class DownloadError(HybridizeError, OSError):
    """A file could not be fetched from the model hub."""


def _cached(repository: str, file: str) -> Path | None:
    """Where the hub's client has put a file. Importing the client to ask would slow start-up."""
    setting = os.environ.get
    home = setting("HF_HOME", os.path.join(setting("XDG_CACHE_HOME", "~/.cache"), "huggingface"))
    cache = setting("HF_HUB_CACHE", setting("HUGGINGFACE_HUB_CACHE", os.path.join(home, "hub")))
    cache = os.path.expandvars(os.path.expanduser(cache))
    folder = Path(cache, "--".join(["models", *repository.split("/")]))
    try:
        path = folder / "snapshots" / (folder / "refs" / "main").read_text().strip() / file
        return path if path.is_file() else None
    except (OSError, ValueError):
        return None


def download(repository: str, file: str, fix: str) -> Path:
    """The path of a file in the hub's cache, fetched only if it is not there."""
    if cached := _cached(repository, file):
        return cached
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the hub's client raises the errors of whichever library it uses
        cause = error.__cause__ or error  # the outer error says only that the cache lacks the file
        reason = (str(cause).strip() or type(cause).__name__).splitlines()[0].rstrip(".")
        raise DownloadError(
            f"Could not download {file} of {repository} from the Hugging Face hub: {reason}. {fix}"
        ) from error


def imagenet_labels() -> list[str]:
    """The names of the 1000 ImageNet classes, in the order of the models' scores."""
    path = download("microsoft/resnet-50", "config.json", "Check the connection.")
    try:
        with open(path, encoding="utf-8") as file:
            names = json.load(file)["id2label"]
        return [str(names[str(index)]) for index in range(IMAGENET_CLASSES)]
    except (ValueError, KeyError, TypeError):
        raise FormatError(f"{path} lacks the class names. Delete it, and try again.") from None
