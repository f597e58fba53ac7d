"""Devices as users meet them, and what bad input gets."""

import copy
import pickle

import numpy as np
import pytest
from gpu.support import GPU, ON_A_REAL_GPU, network, tensor
from native import normal

import hybridize as hz
from hybridize import nn
from hybridize._ops import dlpack
from hybridize._ops.dispatch import hooks
from hybridize._ops.tensor import array_of

MODES = pytest.mark.parametrize("mode", [lambda f: f, hz.to_static], ids=["imperative", "static"])


def test_moving_and_reading():
    assert hz.cuda.is_available() and hz.cuda.device_count() >= 1
    x = hz.arange(6).reshape(2, 3).cuda()
    assert (x.device, x.is_cuda, x.cpu().device, hz.device("cuda")) == (GPU, True, "cpu", GPU)
    assert x.to("cuda") is x and x.to("cuda", hz.float32).dtype == hz.float32
    assert x.tolist() == [[0, 1, 2], [3, 4, 5]] and x[1, 2].item() == 5 and 4 in x
    assert repr(x[0]) == "tensor([0, 1, 2], device='cuda:0')"
    for twin in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), hz.ones(2, 3).to(x) * x):
        assert twin.device == GPU and twin.tolist() == x.tolist()
    hz.cuda.synchronize()


def test_new_tensors_follow_their_model():
    x = tensor([1.0, 2.0])
    made = [
        hz.zeros_like(x),
        hz.ones_like(x[0]),
        x.new_ones(2),
        x.new_tensor([1]),
        hz.randn_like(x),
    ]
    made += [hz.eye(2, device=x.device), nn.BatchNorm1d(2, device="cuda").running_var]
    assert {y.device for y in made} == {GPU} and hz.zeros_like(x, device="cpu").device == "cpu"


def test_writes_keep_the_device_and_spare_other_tensors():
    x = hz.zeros((2, 3), device=GPU)
    before = x.clone()
    x[0] = hz.tensor([1.0, 2.0, 3.0])
    x[[1], hz.tensor([2])] += 5
    x += 1
    assert x.tolist() == [[2, 3, 4], [1, 1, 6]] and not before.numpy().any()
    assert before.copy_(hz.ones(2, 3)).device == GPU


@MODES
def test_gradients_cross_devices(mode):
    x, scale = hz.tensor([1.0, 2.0], requires_grad=True), hz.tensor(3.0, requires_grad=True)
    y = mode(lambda x, scale: (x.cuda() ** 2 * scale).cpu().sum())(x, scale)
    y.backward()
    assert {y.device, x.grad.device, scale.grad.device} == {"cpu"}
    assert (x.grad.tolist(), scale.grad.item()) == ([6, 12], 5)


def test_one_function_serves_both_devices():
    plain = hz.to_static(lambda x: x + hz.arange(x.shape[0]))
    asking = hz.to_static(lambda x: (x + hz.ones(2, device=x.device), x.is_cuda))
    for device in (GPU, "cpu", GPU):
        x = hz.ones(2, device=device)
        assert (plain(x).device, plain(x).tolist()) == (device, [1, 2])
        assert (asking(x)[0].device, asking(x)[1]) == (device, device == GPU)
    assert (plain.captures, asking.captures) == (1, 2)


@MODES
@pytest.mark.parametrize(
    "function", [lambda a, b: a + b, lambda a, b: hz.concat([b, a]), hz.matmul]
)
def test_two_devices_are_an_error(mode, function):
    with pytest.raises(hz.HybridizeError, match=r"two devices.*\.to\('cuda:0'\)") as caught:
        mode(function)(hz.ones((2, 2), device=GPU), hz.ones((2, 2)))
    assert caught.value.location.file == __file__


@pytest.mark.parametrize("hybridized", [False, True])
def test_a_module_moves_there_and_back(hybridized):
    net, x = network().hybridize(hybridized), normal(2, 2, 4, 4)
    expected = net(x)
    net.cuda()
    with pytest.raises(RuntimeError, match="two devices"):
        net(hz.tensor(x))
    for found in (net(tensor(x)), net(x), net.cpu()(x)):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_prints_calls_and_yields(capsys):
    @hz.eager
    def doubled(x):
        assert x.device == GPU
        return x * 2

    assert hz.to_static(lambda x: doubled(x + 1) + 1)(tensor([1.0])).tolist() == [5]

    @hz.to_static
    def count(x):
        while x.sum() < 9:
            x = x * 2
            print(x)
            yield x + hz.rand(()) * 0

    assert [(x.device, x.tolist()) for x in count(tensor([3.0]))] == [(GPU, [6]), (GPU, [12])]
    assert capsys.readouterr().out.startswith("tensor([6.], device='cuda:0')\n")
    assert hz.rand(2).device == "cpu"


def test_dlpack_shares_only_when_asked():
    torch = pytest.importorskip("torch")
    if ON_A_REAL_GPU and not torch.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    x, gpu = tensor([1.0, 2.0]), hooks.open_gpu(GPU)
    shared, copied = torch.from_dlpack(x, copy=False), torch.from_dlpack(x)
    assert shared.data_ptr() == array_of(x).address != copied.data_ptr()
    assert shared.tolist() == copied.tolist() == [1, 2]
    borrowed, owned = dlpack.take(gpu, copied, False), dlpack.take(gpu, copied, None)
    assert borrowed.address == copied.data_ptr() != owned.address
    del copied
    assert np.asarray(borrowed).tolist() == np.asarray(owned).tolist() == [1, 2]


def test_the_allocator_reuses_memory_and_survives_running_out():
    x = hz.ones(1000, device=GPU)
    address = array_of(x + 1).address
    assert array_of(x + 2).address == address
    grow = hz.to_static(lambda x: hz.broadcast_to(x, (1000,) * 4) + 1)
    with pytest.raises(MemoryError, match="cuda:0 has no memory left") as caught:
        grow(x)
    assert caught.value.location.file == __file__
    hz.cuda.empty_cache()
    assert x.sum().item() == 1000


def test_what_a_kernel_cannot_count_is_refused():
    with pytest.raises(NotImplementedError, match=r"2\*\*31"):
        hz.to_static(lambda x: x * hz.arange(1 << 32).sum())(tensor([1]))


@pytest.mark.parametrize(("name", "message"), [("cuda:99", "The last is"), ("tpu", "Use 'cpu'")])
def test_a_device_that_is_not_there(name, message):
    net = network()
    with pytest.raises(NotImplementedError, match=message):
        net.to(name)
    assert net[0].weight.device == "cpu"


@pytest.mark.skipif(ON_A_REAL_GPU, reason="a device has no guards")
def test_the_interpreter_poisons_and_guards_memory():
    from hybridize._cuda.kernels.writer import Temporary, Writer
    from hybridize._ir import TensorType

    gpu, w = hooks.open_gpu(GPU), Writer()
    array = gpu.empty(hz.float32, (3,))
    assert np.isnan(array).all()
    w.load(Temporary(TensorType(hz.float32, (3,))), "tl.arange(0, 4)", None)
    function = w.launch(1).function
    gpu.prepare([function])
    with pytest.raises(RuntimeError, match="outside its arrays"):
        gpu.launch(function, 1, [array])
