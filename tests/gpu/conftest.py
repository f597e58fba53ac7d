import os

import pytest
from gpu.support import ON_A_REAL_GPU

from hybridize._ops.device_array import DeviceArray


def _compile_what_is_interpreted(monkeypatch):
    """The interpreter accepts more than the compiler does."""
    from hybridize._cuda.compiling import compile_all
    from hybridize._cuda.interpreter import Interpreter

    def prepare(self, functions, original=Interpreter.prepare):
        compile_all(functions, 80)
        original(self, functions)

    monkeypatch.setattr(Interpreter, "prepare", prepare)


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    """The interpreter, unless `make test-gpu` has asked for a real device."""
    pytest.importorskip("triton")
    monkeypatch.setenv("HYBRIDIZE_CUDA", "" if ON_A_REAL_GPU else "interpret")
    monkeypatch.setenv("TRITON_CACHE_DIR", os.path.join(os.environ["HYBRIDIZE_CACHE"], "triton"))
    if os.environ.get("GPU_TESTS") == "compile":
        _compile_what_is_interpreted(monkeypatch)
    yield
    DeviceArray.in_use = False  # other tests are to see a process that has used no GPU
