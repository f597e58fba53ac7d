import json
import zipfile

import numpy as np
import pytest

import hybridize as hz
from hybridize._formats.model_names import open_named


def archive(path, members):
    with zipfile.ZipFile(path, "w") as file:
        for name, data in members.items():
            file.writestr(name, data)
    return str(path)


def test_an_old_archive_names_its_weights(folder, tmp_path):
    lenet = folder / "mxnet_lenet"
    members = {
        "MANIFEST.json": json.dumps({"Model": {"Parameters": "net-0001.params"}}),
        "net/net-symbol.json": (lenet / "model-symbol.json").read_bytes(),
        "net/net-0001.params": (lenet / "model-0000.params").read_bytes(),
        "net/net-0002.params": b"not these",
    }
    model, recorded = (
        open_named(archive(tmp_path / "net.model", members)),
        np.load(lenet / "io.npz"),
    )
    np.testing.assert_allclose(model(recorded["in1_0"]).numpy(), recorded["out1_0"], atol=1e-5)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"service.py": ""}, "module:object"),
        ({"a-symbol.json": "{}", "signature.json": "[]"}, "signature.json must list inputs"),
        ({"a-symbol.json": "{"}, "net.mar"),
    ],
)
def test_a_bad_archive_is_explained(tmp_path, members, words):
    with pytest.raises(hz.FormatError, match=words):
        open_named(archive(tmp_path / "net.mar", members))
