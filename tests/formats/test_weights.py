"""`hz.load_weights` on files that other libraries wrote."""

import io
import zipfile

import numpy as np
import pytest
import safetensors.numpy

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
