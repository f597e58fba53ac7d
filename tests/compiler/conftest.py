import pytest

from hybridize._cpu.target import supported_names


@pytest.fixture(params=supported_names())
def every_cpu(request, monkeypatch):
    monkeypatch.setenv("HYBRIDIZE_CPU", request.param)
