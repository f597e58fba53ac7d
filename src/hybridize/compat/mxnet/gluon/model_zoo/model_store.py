"""Where the published weights are kept, and fetching them."""

from __future__ import annotations

import hashlib
import zipfile
from pathlib import Path
from typing import Any

from hybridize._errors import ArgumentError, FormatError
from hybridize._files import atomic_write
from hybridize.compat._common import lacks, publish
from hybridize.compat.mxnet import base
from hybridize.compat.mxnet.gluon.utils import _stored_at, download

# Each file is named after its model and the start of its SHA-1.
_FILES = """alexnet-44335d1f densenet121-f27dbf2d densenet161-b6c8a957 densenet169-2603f878
densenet201-1cdbc116 inceptionv3-ed47ec45 mobilenet0.25-9f83e440 mobilenet0.5-8e9d539c
mobilenet0.75-529b2c7f mobilenet1.0-6b8c5106 mobilenetv2_1.0-36da4ff1 mobilenetv2_0.75-e2be7b72
mobilenetv2_0.5-aabd26cd mobilenetv2_0.25-ae8f9392 resnet18_v1-a0666292 resnet34_v1-48216ba9
resnet50_v1-0aee57f9 resnet101_v1-d988c13d resnet152_v1-671c637a resnet18_v2-a81db45f
resnet34_v2-9d6b80bb resnet50_v2-ecdde353 resnet101_v2-18e93e4f resnet152_v2-f2695542
squeezenet1.0-264ba497 squeezenet1.1-33ba0f93 vgg11-dd221b16 vgg11_bn-ee79a809 vgg13-6bc5de58
vgg13_bn-7d97a06c vgg16-e660d456 vgg16_bn-7f01cf05 vgg19-ad2f660d vgg19_bn-f360b758"""
_HASHES = dict(file.split("-") for file in _FILES.split())


def _fetch(target: Path, digest: str) -> None:
    address = _stored_at(f"models/{target.stem}.zip")
    path = Path(download(address, target.with_suffix(".zip")))
    try:
        with zipfile.ZipFile(path) as archive:
            content = archive.read(target.name)
    except (zipfile.BadZipFile, KeyError):
        raise FormatError(f"{path} is damaged, or lacks {target.name}. Delete it.") from None
    if not hashlib.sha1(content).hexdigest().startswith(digest):
        raise FormatError(f"{path} does not hold the published weights. Delete it.")
    with atomic_write(target) as temporary:
        temporary.write_bytes(content)
    path.unlink()


def get_model_file(name: str, root: Any = None) -> str:
    """The one `NAME-HASH.params` in `root`, or else the published file, fetched if need be."""
    if name not in _HASHES:
        raise ArgumentError(lacks("mxnet.gluon.model_zoo.vision", name, _HASHES))
    folder = Path(root or Path(base.data_dir(), "models")).expanduser()
    files = list(folder.glob(f"{name}-*.params"))
    target = files[0] if len(files) == 1 else folder / f"{name}-{_HASHES[name]}.params"
    if not target.exists():
        _fetch(target, _HASHES[name])
    return str(target)


__getattr__, __dir__ = publish(globals())
