"""Datasets and weights are fetched once, checked, and kept. A folder stands in for the server."""

import hashlib
import tarfile
import zipfile

import pytest

import hybridize as hz
from hybridize.compat import mxnet as mx
from hybridize.compat.mxnet.gluon.model_zoo import model_store


def test_a_dataset_is_fetched_and_kept(store, tmp_path):
    folder = store / "dataset/cifar10"
    folder.mkdir(parents=True)
    (tmp_path / "batch").write_bytes(bytes([5] + [1] * 3072))
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "batch", "cifar-10-batches-bin/test_batch.bin")
    assert mx.gluon.data.vision.CIFAR10(tmp_path / "kept", train=False)[0][1] == 5
    (folder / "cifar-10-binary.tar.gz").unlink()
    assert mx.gluon.data.vision.CIFAR10(tmp_path / "kept", train=False)[0][1] == 5


def test_weights_are_kept_only_if_their_hash_is_right(store, tmp_path, monkeypatch):
    digest = hashlib.sha1(b"right").hexdigest()[:8]
    monkeypatch.setitem(model_store._HASHES, "alexnet", digest)
    (store / "models").mkdir(parents=True)

    def fetched(content):
        with zipfile.ZipFile(store / f"models/alexnet-{digest}.zip", "w") as archive:
            archive.writestr(f"alexnet-{digest}.params", content)
        return model_store.get_model_file("alexnet", tmp_path / content)

    with pytest.raises(hz.HybridizeError, match="does not hold the published weights"):
        fetched("wrong")
    assert not list((tmp_path / "wrong").glob("*.params"))
    assert fetched("right") == str(tmp_path / f"right/alexnet-{digest}.params")
    assert [file.read_text() for file in (tmp_path / "right").iterdir()] == ["right"]
