"""`hz.load_weights` on files that other libraries wrote."""

import io
import json
import zipfile

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

import hybridize as hz

WEIGHTS = {"fc.weight": np.arange(6, dtype=np.float32).reshape(2, 3), "steps": np.array(3)}


def assert_same(found, wanted):
    assert set(found) == set(wanted)
    for key, array in wanted.items():
        np.testing.assert_array_equal(found[key], array, strict=True)


@pytest.mark.parametrize("name", ["w.safetensors", "权重 1.SAFETENSORS", "w.bin"])
def test_safetensors(tmp_path, name):
    safetensors.numpy.save_file(WEIGHTS, tmp_path / name)
    assert_same(hz.load_weights(tmp_path / name), WEIGHTS)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_in_any_order_of_bytes_and_axes(tmp_path, save):
    odd = np.asfortranarray(WEIGHTS["fc.weight"].astype(">f4"))
    save(tmp_path / "w.npz", **WEIGHTS, odd=odd)
    assert_same(hz.load_weights(tmp_path / "w.npz"), WEIGHTS | {"odd": WEIGHTS["fc.weight"]})


def test_a_pickle_in_an_npz_is_not_loaded(tmp_path):
    np.savez(tmp_path / "w.npz", w=np.array([{}], object))
    with pytest.raises(hz.FormatError, match="Pickles are never loaded"):
        hz.load_weights(tmp_path / "w.npz")


def test_a_declared_shape_needs_its_bytes(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "<f4", "fortran_order": False, "shape": (2**40,)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "w.npz", "w") as archive:
        archive.writestr("w.npy", header.getvalue())
    with pytest.raises(hz.FormatError, match="w.npz.*bytes do not fill"):
        hz.load_weights(tmp_path / "w.npz")


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".params", ".pdparams", ".pt"])
def test_junk_and_missing_files_are_named(tmp_path, suffix):
    path = tmp_path / f"w{suffix}"
    with pytest.raises(FileNotFoundError, match=path.name):
        hz.load_weights(path)
    path.write_bytes(b"not what the suffix says")
    with pytest.raises(hz.FormatError, match=path.name):
        hz.load_weights(path)


@pytest.fixture
def index(tmp_path):
    shards = {key: f"model-0000{n}-of-00002.safetensors" for n, key in enumerate(WEIGHTS, 1)}
    for key, name in shards.items():
        safetensors.numpy.save_file({key: WEIGHTS[key]}, tmp_path / name)
    path = tmp_path / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    return path


def test_shards_are_read_by_their_index_or_their_folder(index):
    assert_same(hz.load_weights(index), WEIGHTS)
    assert_same(hz.load_weights(index.parent), WEIGHTS)


@pytest.mark.parametrize(
    ("shards", "cause"),
    [
        ({"steps": "../w.safetensors"}, "not a file beside it"),
        ({"steps": "gone.safetensors"}, "gone.safetensors"),
        ({"steps": "model-00001-of-00002.safetensors"}, "lacks it"),
        (None, "weight_map"),
    ],
)
def test_a_wrong_index(index, shards, cause):
    index.write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(hz.HybridizeError, match=cause):
        hz.load_weights(index)


def test_a_folder_gives_a_whole_checkpoint_or_an_error(index):
    folder = index.parent
    index.unlink()
    with pytest.raises(hz.FormatError, match="add the index"):
        hz.load_weights(folder)
    (folder / "model-00002-of-00002.safetensors").unlink()
    with pytest.raises(hz.FormatError, match="only the shard"):
        hz.load_weights(folder)
    safetensors.numpy.save_file(WEIGHTS, folder / "model.safetensors")
    assert_same(hz.load_weights(folder), WEIGHTS)


def test_a_tied_weight_that_is_stored_once(tmp_path):
    def make(nn, tied):
        net = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 7, bias=False))
        if tied:
            net[1].weight = net[0].weight
        return net

    theirs, ours = make(torch.nn, True), make(hz.nn, True)
    safetensors.torch.save_model(theirs, tmp_path / "w.safetensors")
    assert ours.load_state_dict(hz.load_weights(tmp_path)) == ([], [])
    assert ours[1].weight.tolist() == ours[0].weight.tolist() == theirs[1].weight.tolist()
    with pytest.raises(hz.HybridizeError, match="Missing keys"):
        make(hz.nn, False).load_state_dict(hz.load_weights(tmp_path))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e5m2, torch.float32])
def test_pytorch_parameters_of_any_width(dtype):
    theirs, ours = torch.nn.Linear(3, 2).to(dtype), hz.nn.Linear(3, 2)
    ours.load_state_dict(dict(theirs.named_parameters()))
    assert ours.weight.tolist() == theirs.weight.float().tolist()
