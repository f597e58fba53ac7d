"""Files, inspection, programs, the commands and the server, with a model on the device."""

import numpy as np
import pytest
from gpu.support import EVERY_CASE, GPU, counting, network, tensor
from native import normal
from serve.harness import Server
from text import text_models
from text.test_serving import events

import hybridize as hz
from hybridize import nn
from hybridize._printable import printable_lines


@pytest.mark.parametrize("suffix", [".hz", ".onnx"])
def test_files_name_no_device(tmp_path, suffix):
    net, x, path = network(), normal(2, 2, 4, 4), tmp_path / f"net{suffix}"
    expected = net(x)
    net.cuda()(tensor(x))
    hz.save(net, path)
    there = hz.load(path, device="cuda")
    hz.save(there, tmp_path / "again.hz")
    results = [there(x), hz.load(path)(x), hz.load(tmp_path / "again.hz")(x)]
    assert [y.device for y in results] == [GPU, "cpu", "cpu"]
    for found in results:
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_checkpoint_resumes_on_another_device(tmp_path):
    def start(device):
        net = network().to(device)
        return net, hz.optim.Adam(net.parameters(), 0.1)

    def step(net, adam):
        adam.minimize(net(normal(2, 2, 4, 4)).square().sum())
        return net[4].weight

    first, second = start("cpu"), start(GPU)
    step(*first)
    hz.save_checkpoint(tmp_path / "one", model=first[0], optimizer=first[1])
    hz.load_checkpoint(tmp_path / "one", model=second[0], optimizer=second[1])
    np.testing.assert_allclose(step(*second), step(*first), atol=1e-5)
    hz.save_checkpoint(tmp_path / "two", model=second[0], optimizer=second[1])
    hz.load_checkpoint(tmp_path / "two", model=first[0], optimizer=first[1])
    assert (first[0][4].weight.numpy() == second[0][4].weight.numpy()).all()


def test_inspection():
    net, x = network().cuda().hybridize(), tensor(normal(2, 2, 4, 4))
    assert hz.verify(net, x).ok
    assert hz.profile(net, x, repeat=1).kernels[0].ops == ("conv2d", "batch_norm", "relu")
    with pytest.raises(hz.HybridizeError, match="log made NaN"), hz.detect_nan():
        hz.to_static(lambda x: hz.log(x + hz.arange(2)))(tensor([-1.0, 0.0]))


def test_a_declarative_program():
    program = hz.static.Program()
    with hz.static.program_guard(program):
        layer = nn.Linear(2, 1)
        loss = layer(hz.static.data("x", [None, 2], "float32")).square().mean()
        hz.optim.SGD(layer.parameters(), 0.1).minimize(loss)
    executor, feed = hz.static.Executor("cuda"), {"x": np.ones((3, 2), np.float32)}
    (first,), (second,) = (executor.run(program, feed, [loss]) for _ in range(2))
    assert second == pytest.approx(0.16 * first, rel=1e-4) and layer.weight.device == GPU


def test_the_commands(tmp_path):
    from typer.testing import CliRunner

    from hybridize._cli import app

    net, x = network(), normal(1, 2, 4, 4)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "y.npz", net(x).numpy())
    hz.save(net, tmp_path / "net.hz")
    given = [str(tmp_path / "net.hz"), str(tmp_path / "x.npy"), "--device", "cuda"]
    for command in (["run", "--expect", str(tmp_path / "y.npz")], ["bench", "--seconds", "0"]):
        result = CliRunner().invoke(app, [*command, *given])
        assert result.exit_code == 0, result.output


def test_narrow_weights_in_functions_and_files(tmp_path):
    layer, x = nn.Linear(256, 256).eval(), normal(2, 256)
    hz.save(layer, tmp_path / "layer.hz", [hz.InputSpec([None, 256])])
    expected = hz.to_static(layer.forward, weights="float16")(hz.tensor(x))
    assert np.abs(expected - layer(x)).max() > 1e-5
    loaded = hz.load(tmp_path / "layer.hz", weights="float16", device="cuda")
    for found in (loaded(x), hz.to_static(layer.cuda().forward, weights="float16")(tensor(x))):
        assert found.device == GPU
        np.testing.assert_allclose(found, expected.numpy(), atol=5e-6)


@pytest.mark.skipif(not EVERY_CASE, reason="a server takes long to start")
def test_the_server(tmp_path):
    net, x = network(), normal(1, 2, 4, 4)
    expected = net(x)
    hz.save(net, tmp_path / "net.hz")
    hz.save(text_models.squares, tmp_path / "squares.hz", [hz.InputSpec([None])])
    with Server(*tmp_path.iterdir(), "--device", "cuda") as server:
        np.testing.assert_allclose(server.infer("net", input=x)[1], expected, atol=1e-6)
        assert events(server.send("/predictions/squares", [2, 3])[1]) == [[2, 3], [4, 9], [16, 81]]
        assert server.send("/predictions/squares", [-1])[0] == 400


@pytest.mark.skipif(not EVERY_CASE, reason="converting takes long")
def test_a_language_model_writes_what_transformers_writes(tmp_path, capsys):
    text_models.write_checkpoint(tmp_path / "tiny")
    text_models.hybridize("convert", tmp_path / "tiny", tmp_path / "tiny.hz")
    expected = text_models.expected_answer(tmp_path / "tiny", "Hello", 6)[0]
    capsys.readouterr()
    command = "run", tmp_path / "tiny.hz", "--prompt", "Hello", "--raw", "--max-tokens", 6
    with counting() as counts:
        assert text_models.hybridize(*command, "--device", "cuda") is None
    assert capsys.readouterr().out == printable_lines(expected) + "\n" and counts.launches
    assert text_models.hybridize(*command, "--device", "cuda", "--temperature", 1) is None
