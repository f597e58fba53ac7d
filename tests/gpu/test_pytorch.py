"""PyTorch's modules on CUDA. Without a device, its CPU tensors claim to be on one."""

import numpy as np
import pytest
from gpu.support import GPU, ON_A_REAL_GPU, counting

import hybridize as hz

torch = pytest.importorskip("torch")


@pytest.fixture
def cuda(monkeypatch):
    """What moves a module or tensor to the device."""
    if ON_A_REAL_GPU:
        if not torch.cuda.is_available():
            pytest.skip("PyTorch was built without CUDA")
        return lambda x: x.cuda()
    for name, value in {"is_cuda": True, "is_cpu": False, "device": torch.device(GPU)}.items():
        monkeypatch.setattr(torch.Tensor, name, property(lambda _, value=value: value))
    for name in ("current_stream", "default_stream", "current_device"):
        monkeypatch.setattr(torch.cuda, name, lambda device=None: 0)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    return lambda x: x


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(3, 4)

    def forward(self, x):
        steps = torch.arange(4, device=x.device) + torch.ones(4).to(x)
        return torch.relu(self.linear(x) + steps) * (2 if x.is_cuda else 3)


def test_a_module_runs_there_and_trains(cuda):
    torch.manual_seed(0)
    net, x = cuda(Net()), cuda(torch.randn(3, 5)).T
    static = hz.to_static(net)
    for _ in range(2):
        with counting() as counts:
            found = static(x)
        assert counts.launches and not counts.waits and found.is_cuda
        expected = torch.relu(net.linear(x) + cuda(torch.arange(1, 5))) * 2
        np.testing.assert_allclose(found.tolist(), expected.tolist(), rtol=1e-5)
        grads = [torch.autograd.grad(y.sum(), net.linear.weight)[0] for y in (found, expected)]
        np.testing.assert_allclose(grads[0].tolist(), grads[1].tolist(), rtol=1e-5)
        net.linear.weight.data.mul_(0.5)


def test_another_stream_is_refused(cuda, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device=None: "another")
    with pytest.raises(hz.HybridizeError, match="default CUDA stream"):
        hz.to_static(lambda x: x + 1)(cuda(torch.ones(2)))
