import shutil
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """Models that MXNet and Paddle exported, each in a folder with the outputs that they gave."""
    folder = tmp_path_factory.mktemp("recorded")
    with tarfile.open(Path(__file__).parent / "data" / "recorded.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def copy_of(recorded, tmp_path):
    return lambda name: Path(shutil.copytree(recorded / name, tmp_path / "模型 files" / name))
