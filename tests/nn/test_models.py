"""The model zoo. `resnet50_logits.npy` is PyTorch's result with timm's resnet50.a1_in1k weights."""

import subprocess
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal

import hybridize as hz
from hybridize._safetensors import read_safetensors


def images(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_pretrained_resnet50_in_both_modes():
    plain, static = (hz.models.resnet50(pretrained=True).eval() for _ in range(2))
    static.hybridize()
    expected = np.load(Path(__file__).with_name("resnet50_logits.npy"))
    with hz.no_grad():
        for net in (plain, static):
            assert_allclose(net(images(1, 3, 224, 224)), expected, rtol=0, atol=1e-3)
        for size in ((224, 224), (193, 257)):
            x = images(8, 3, *size)
            expected = plain(x).numpy()
            for batch in (1, 3, 8):
                assert_allclose(static(x[:batch]), expected[:batch], rtol=0, atol=1e-3)
    assert static.captures == 1


@pytest.mark.parametrize(
    ("name", "count"),  # as torchvision documents them
    [
        ("resnet18", 11_689_512),
        ("resnet34", 21_797_672),
        ("resnet50", 25_557_032),
        ("resnet101", 44_549_160),
        ("mobilenet_v2", 3_504_872),
    ],
)
def test_architectures(name, count):
    net = hz.models.get_model(name).eval()
    assert name in hz.models.list_models()
    assert sum(parameter.size for parameter in net.parameters()) == count
    assert np.isfinite(net(images(1, 3, 32, 32)).numpy()).all()


def test_labels():
    labels = hz.models.imagenet_labels()
    assert len(labels) == 1000 and labels[1].startswith("goldfish")


def test_another_number_of_classes_keeps_the_backbone():
    full, small = hz.models.resnet18(pretrained=True), hz.models.resnet18(True, num_classes=3)
    assert_array_equal(small.layer4[1].conv2.weight, full.layer4[1].conv2.weight)
    assert small.fc.weight.shape == (3, 512) and small.fc.weight.numpy().std() > 0


@pytest.fixture(scope="module")
def state():
    net = hz.models.mobilenet_v2(num_classes=7)
    return {name: np.array(value) for name, value in net.state_dict().items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_a_named_file_sets_the_weights_and_the_classes(state, dtype, tmp_path):
    saved = {name: torch.tensor(value) for name, value in state.items()}
    saved = {name: t.to(dtype) if t.is_floating_point() else t for name, t in saved.items()}
    safetensors.torch.save_file(saved, tmp_path / "net.safetensors")
    net = hz.models.mobilenet_v2(pretrained=tmp_path / "net.safetensors")
    assert net.classifier.out_features == 7
    for name, value in net.state_dict().items():
        assert_array_equal(value, saved[name].float().numpy())


def test_a_bad_checkpoint_says_which_entries(state, tmp_path):
    state, path = state | {"bn1.bias": np.zeros(5, np.float32)}, tmp_path / "net.safetensors"
    del state["conv_head.weight"]
    safetensors.numpy.save_file(state, path)
    with pytest.raises(hz.FormatError, match=r"net.safetensors.*bn1.bias is \(5,\).*conv_head"):
        hz.models.mobilenet_v2(pretrained=path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(hz.FormatError, match="not a complete safetensors file"):
        read_safetensors(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        hz.models.resnet18(pretrained=tmp_path / "absent")


def test_a_failed_download_says_which_file(monkeypatch, tmp_path):
    def fail(*args):
        raise ConnectionError("no route")

    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(hz.HybridizeError, match=r"timm/resnet34.a1_in1k.*no route.*pretrained="):
        hz.models.resnet34(pretrained=True)


@pytest.mark.parametrize(
    ("variable", "below"),
    [("HF_HUB_CACHE", ""), ("HF_HOME", "hub"), ("XDG_CACHE_HOME", "huggingface/hub")],
)
def test_a_cached_file_is_found_without_the_hubs_client(variable, below, monkeypatch, tmp_path):
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    folder = tmp_path / below / "models--someone--net"
    for name in ("refs/main", "snapshots/abc/weights"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text("abc")
    script = """
import sys
from hybridize.models._hub import download
path = download("someone/net", "weights", "")
assert "huggingface_hub" not in sys.modules
from huggingface_hub import try_to_load_from_cache
assert str(path) == try_to_load_from_cache("someone/net", "weights")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_loading_weights_draws_no_random_numbers():
    hz.manual_seed(0)
    expected = hz.rand(3).tolist()
    hz.manual_seed(0)
    hz.models.resnet18(pretrained=True)
    assert hz.rand(3).tolist() == expected


def test_one_bare_image_is_refused_with_both_shapes():
    with pytest.raises(hz.ShapeError, match=r"\(3, 32, 32\).*\(32, 3, 3, 3\)"):
        hz.models.mobilenet_v2()(images(3, 32, 32))


def test_numpy_inputs_in_any_layout():
    net, x = hz.models.mobilenet_v2().train(), images(2, 64, 32, 3).transpose(0, 3, 1, 2)[:, :, ::2]
    x.flags.writeable = False
    assert_allclose(net(x), net(hz.tensor(x.copy())), atol=1e-3)
