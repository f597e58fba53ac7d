import tarfile
import zipfile
from pathlib import Path

import pytest
from serve.harness import Server, save_models

HERE = Path(__file__).parent
SIGNATURE = """{"inputs": [{"data_name": "data", "data_shape": [0, 1, 28, 28]}],
"input_type": "image/jpeg", "output_type": "application/json"}"""


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_models(folder)
    with tarfile.open(HERE.parent / "legacy" / "data" / "recorded.tar.xz") as archive:
        members = [m for m in archive if m.name.startswith("mxnet_lenet")]
        archive.extractall(folder, members, filter="data")
    with zipfile.ZipFile(folder / "digits.mar", "w") as archive:
        for name in ("model-symbol.json", "model-0000.params"):
            archive.write(folder / "mxnet_lenet" / name, name)
        archive.writestr("MAR-INF/MANIFEST.json", '{"model": {"handler": "service:handle"}}')
        archive.writestr("signature.json", SIGNATURE)
        archive.writestr("synset.txt", "".join(f"digit {n}\n" for n in range(10)))
        archive.writestr("service.py", f"open({str(folder / 'ran')!r}, 'w')")
    return folder


@pytest.fixture(scope="session")
def server(folder):
    files = [*sorted(folder.glob("*.hz")), folder / "digits.mar"]
    with Server(
        *files,
        f"lenet={folder / 'mxnet_lenet' / 'model-symbol.json'}",
        f"{HERE / 'gluon_model.py'}:gate",
        f"typed={HERE / 'gluon_model.py'}:gate",
        *("--input", "typed=x:Nx3", "--max-body-mb", "1", "--max-memory-mb", "16"),
        *("--max-pixels", "1000000"),
    ) as server:
        yield server
