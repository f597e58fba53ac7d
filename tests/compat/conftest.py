import pytest


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """The folder that stands in for the server of Gluon's datasets and models."""
    monkeypatch.setenv("MXNET_GLUON_REPO", (tmp_path / "store").as_uri())
    return tmp_path / "store" / "gluon"
