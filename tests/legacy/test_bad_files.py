"""Damaged, mismatched and unusual files."""

import json
import pickle
import random
import shutil
import struct

import numpy as np
import pytest

import hybridize as hz
from hybridize._formats.mxnet import import_mxnet, read_params
from hybridize._formats.paddle import import_paddle, read_pdparams


def edit(file, change):
    document = json.loads(file.read_text())
    change(document)
    file.write_text(json.dumps(document))


def assert_same_weights(a, b):
    assert list(a.keys) == list(b.keys)
    for name in a.keys:
        np.testing.assert_array_equal(a.tensors[name].numpy(), b.tensors[name].numpy())


@pytest.mark.parametrize("name", ["mxnet_lenet", "paddle_lenet_pir"])
def test_byte_order_mark_line_ends_and_upper_case(recorded, copy_of, name):
    folder, read = copy_of(name), import_mxnet if "mxnet" in name else import_paddle
    (file,) = folder.glob("*.json")
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    for path in list(folder.iterdir()):
        path.rename(path.with_suffix(path.suffix.upper()))
    assert_same_weights(read(file.with_suffix(".JSON")), read(recorded / name / file.name))


def test_several_epochs_are_ambiguous(copy_of):
    folder = copy_of("mxnet_lenet")
    shutil.copy(folder / "model-0000.params", folder / "model-0007.params")
    with pytest.raises(hz.FormatError, match="model-0000.params, model-0007.params.*params="):
        hz.load(folder)
    assert hz.load(folder, folder / "model-0007.params").state_dict()


def test_mxnet_lists_all_that_is_unsupported(copy_of):
    def change(symbol):
        ops = [node for node in symbol["nodes"] if node["op"] != "null"]
        ops[0]["attrs"]["shiny"], ops[1]["op"], ops[-1]["op"] = "1", "Custom", "Correlation"

    file = copy_of("mxnet_lenet") / "model-symbol.json"
    edit(file, change)
    with pytest.raises(hz.FormatError, match=r"Convolution\(shiny\), Correlation, Custom"):
        hz.load(file)


def test_paddle_lists_all_that_is_unsupported(copy_of):
    file = copy_of("paddle_lenet_legacy") / "model.pdmodel"
    data = file.read_bytes().replace(b"\x1a\x04relu", b"\x1a\x04zelu")
    file.write_bytes(data.replace(b"ceil_mode", b"ceil_code"))
    with pytest.raises(hz.FormatError, match=r"pool2d\(ceil_code\), zelu"):
        hz.load(file)
    file = copy_of("paddle_lenet_pir") / "model.json"
    file.write_text(file.read_text().replace("1.relu", "1.zelu").replace("ceil_mode", "ceil_code"))
    with pytest.raises(hz.FormatError, match=r"pool2d\(ceil_code\), zelu"):
        hz.load(file)


def test_an_attribute_value_that_is_not_implemented(copy_of):
    file = copy_of("mxnet_lenet") / "model-symbol.json"
    file.write_text(file.read_text().replace('"valid"', '"same"'))
    with pytest.raises(hz.FormatError, match="model-symbol.json.*pooling_convention='same'"):
        hz.load(file)


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("mxnet_lenet", "mxnet_mobilenet/model-0000.params"),
        ("paddle_lenet_pir", "paddle_resnet_pir/model.pdiparams"),
    ],
)
def test_weights_of_another_model(recorded, name, other):
    with pytest.raises(hz.FormatError, match=other.split("/")[1]):
        hz.load(recorded / name, recorded / other)


@pytest.mark.parametrize("name", ["mxnet_lenet", "paddle_lenet_legacy"])
def test_missing_weights(copy_of, name):
    folder = copy_of(name)
    next(folder.glob("*params")).unlink()
    with pytest.raises(hz.FormatError, match="params="):
        hz.load(folder)


def test_newer_versions(copy_of):
    symbol, program = copy_of("mxnet_lenet"), copy_of("paddle_lenet_pir")
    edit(symbol / "model-symbol.json", lambda d: d["attrs"].update(mxnet_version=["int", 30000]))
    edit(program / "model.json", lambda d: d["base_code"].update(version=99))
    for folder in (symbol, program):
        with pytest.raises(hz.FormatError, match="newer version"):
            hz.load(folder)


def test_inner_outputs(recorded):
    x = np.load(recorded / "paddle_lenet_pir" / "io.npz")["in0_0"]
    before, after = hz.load(recorded / "paddle_lenet_pir", outputs=["add_0", "relu_0"])(x)
    np.testing.assert_array_equal(np.maximum(before.numpy(), 0), after.numpy())
    for name in ("mxnet_lenet", "paddle_lenet_legacy"):
        with pytest.raises(hz.HybridizeError, match="no value named 'nothing'"):
            hz.load(recorded / name, outputs=["nothing"])


def test_inputs_that_the_chosen_outputs_do_not_need_are_ignored(recorded):
    folder = recorded / "paddle3_regions"
    arrays = np.load(folder / "io.npz")
    inputs = [arrays[key] for key in sorted(arrays) if key.startswith("in0_")]
    part = hz.load(folder, outputs=["fetch_name_0"])
    assert len(part.inputs) < len(inputs)
    np.testing.assert_allclose(part(*inputs).numpy(), arrays["out0_0"], rtol=1e-4, atol=1e-5)


def test_a_declared_size_is_checked_before_it_is_allocated(tmp_path):
    array = struct.pack("<Iiiqqiii", 0xF993FAC9, 0, 2, 1 << 30, 1 << 30, 1, 0, 0)
    (tmp_path / "a.params").write_bytes(struct.pack("<QQQ", 0x112, 0, 1) + array)
    with pytest.raises(hz.FormatError, match="a.params.*truncated"):
        read_params(tmp_path / "a.params")


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_pdparams_as_pickle_writes_them(tmp_path, protocol):
    weight = np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3))
    state = {"model": {"w": ("linear_0.w_0", weight)}, "step": np.int64(3), "none": np.zeros(0)}
    (tmp_path / "a.pdparams").write_bytes(pickle.dumps(state, protocol))
    arrays = read_pdparams(tmp_path / "a.pdparams")
    assert {key: array.tolist() for key, array in arrays.items()} == {
        "model.w": weight.tolist(),
        "step": 3,
        "none": [],
    }


def test_pdparams_runs_no_code(tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "made"), "w")

    (tmp_path / "a.pdparams").write_bytes(pickle.dumps({"w": Opener()}))
    with pytest.raises(hz.FormatError, match="io.open"):
        read_pdparams(tmp_path / "a.pdparams")
    assert not (tmp_path / "made").exists()


ODD = [None, -1, 0, 1, 2, 1 << 40, 1.5, "", "x", "-1", "0", "(0, 0)", "99999999999", [], [0], {}]


def mutated(data, is_json, rng):
    if is_json and rng.random() < 0.8:
        parent = document = json.loads(data)
        while True:
            keys = list(parent) if isinstance(parent, dict) else range(len(parent))
            sizes = [len(str(parent[key])) for key in keys]
            (key,) = rng.choices(keys, sizes)
            if not (isinstance(parent[key], dict | list) and parent[key]) or rng.random() < 0.08:
                parent[key] = rng.choice(ODD)
                return json.dumps(document).encode()
            parent = parent[key]
    if rng.random() < 0.15:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        changed[rng.randrange(min(len(data), rng.choice([300, len(data)])))] = rng.randrange(256)
    return bytes(changed)


@pytest.mark.parametrize(
    "target",
    [
        "mxnet_lenet/model-symbol.json",
        "mxnet_cond_while/model-symbol.json",
        "mxnet_lstm_fused/model-symbol.json",
        "mxnet_cond_while/model-0000.params",
        "paddle_if_while_legacy/model.pdmodel",
        "paddle_lenet_legacy/model.pdmodel",
        "paddle_if_while_pir/model.json",
        "paddle_lstm_pir/model.json",
        "paddle_if_while_pir/model.pdiparams",
        "paddle_resnet_state_dict/model.pdparams",
    ],
)
def test_fuzzed_files_load_or_raise_our_error(copy_of, target, rounds=60):
    name, file_name = target.split("/")
    folder, rng, refused = copy_of(name), random.Random(target), 0
    file, spec = folder / file_name, None
    if name.startswith("mxnet"):
        io = np.load(folder / "io.npz")
        spec = [io[key].shape for key in sorted(io) if key.startswith("in0")]
    original = file.read_bytes()
    for _ in range(rounds):
        file.write_bytes(mutated(original, file.suffix == ".json", rng))
        try:
            if file.suffix == ".pdparams":
                read_pdparams(file)
            else:
                hz.load(folder, input_spec=spec)
        except hz.HybridizeError:
            refused += 1
    assert refused
