"""Imported models against the outputs that MXNet and Paddle gave."""

import itertools
import tarfile
from pathlib import Path

import numpy as np
import pytest

import hybridize as hz
from hybridize._formats.mxnet import import_mxnet
from hybridize._formats.paddle import import_paddle
from hybridize._ir import TensorType
from hybridize._ops.replay import evaluate_graph

HERE = Path(__file__).parent
with tarfile.open(HERE / "data" / "recorded.tar.xz") as archive:
    NAMES = sorted(Path(name).parent.name for name in archive.getnames() if name.endswith("io.npz"))
PUBLIC = sorted(p.parent for p in (HERE.parents[2] / "shared/models/public").glob("*/io.npz"))
COMPILED = ["mxnet_cond_while", "mxnet_ssd", "paddle_if_while_legacy", "paddle3_control_flow"]


def examples(folder):
    io = np.load(folder / "io.npz")

    def listed(prefix):
        keys = itertools.takewhile(io.__contains__, (f"{prefix}_{i}" for i in itertools.count()))
        return [io[key] for key in keys]

    found = [(listed(f"in{k}"), listed(f"out{k}")) for k in range(len(io)) if f"out{k}_0" in io]
    assert found
    return found


def assert_close(outputs, expected):
    outputs = outputs if isinstance(outputs, tuple | list) else [outputs]
    for index, (got, want) in enumerate(zip(map(np.asarray, outputs), expected, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), index
        scale = np.abs(want[np.isfinite(want)].astype(float)).max(initial=0)
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * scale, err_msg=f"output {index}")


def check_graph(folder):
    (file,) = [*folder.glob("*.json"), *folder.glob("*.pdmodel")]
    model = (import_mxnet if file.name.endswith("symbol.json") else import_paddle)(file)
    entry = model.entries["forward"]
    for inputs, expected in examples(folder):
        types = [TensorType(x.dtype, x.shape) for x in inputs]
        routine = entry.inference or entry.build(types, False)
        state = [model.tensors[name].numpy() for name in routine.state]
        assert_close(evaluate_graph(routine.graph, inputs + state), expected)


@pytest.mark.parametrize("name", NAMES)
def test_graph_gives_the_recorded_outputs(recorded, name):
    check_graph(recorded / name)


@pytest.mark.parametrize("folder", PUBLIC, ids=lambda folder: folder.name)
def test_published_model(folder):
    check_graph(folder)


@pytest.mark.parametrize("name", COMPILED)
def test_native_code_and_conversion(recorded, tmp_path, name):
    model, cases = hz.load(recorded / name), examples(recorded / name)
    for inputs, expected in cases:
        assert_close(model(*inputs), expected)
    hz.save(model, tmp_path / "model.hz")
    converted = hz.load(tmp_path / "model.hz")
    for inputs, expected in cases:
        assert_close(converted(*inputs), expected)


def test_only_a_size_that_no_layer_depends_on_is_freed(recorded):
    assert tuple(hz.load(recorded / "paddle_lenet_legacy").inputs[0].shape[1:]) == (1, 28, 28)


def test_state_dict(recorded):
    folder = recorded / "paddle_resnet_state_dict"
    arrays, expected = hz.load_weights(folder / "model.pdparams"), np.load(folder / "arrays.npz")
    assert set(arrays) == set(expected)
    for name, array in arrays.items():
        np.testing.assert_array_equal(array, expected[name], strict=True)


@pytest.mark.parametrize("name", ["mxnet_resnet_v1", "paddle_resnet_legacy", "paddle_resnet_pir"])
def test_training_mode_writes_the_statistics_which_are_not_parameters(recorded, name):
    (file,) = [*(recorded / name).glob("*.json"), *(recorded / name).glob("*.pdmodel")]
    model = (import_mxnet if name.startswith("mxnet") else import_paddle)(file)
    (x,), _ = examples(recorded / name)[1]
    routine = model.entries["forward"].build([TensorType(x.dtype, x.shape)], True)
    assert routine.writes
    assert set(routine.writes) - {"@random"} == set(model.keys) - model.trainable
