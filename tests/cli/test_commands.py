import json
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from native import normal
from PIL import Image

import hybridize as hz
from hybridize import _cli, nn
from hybridize._formats.model_names import parse_input

LABELS = ["red", "green", "blue"]


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds `net.hz`, which names an image's strongest colour."""
    monkeypatch.chdir(tmp_path)
    net = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    spec = [hz.InputSpec(["N", 3, None, None], name="image")]
    hz.save(net, "net.hz", spec, preprocess={"resize": 8, "std": 0.1}, labels=LABELS)

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["hybridize", *arguments])
        with pytest.raises(SystemExit) as ended:
            _cli.main()
        assert bool(ended.value.code) == fails, ended.value.code
        return "".join(capsys.readouterr()) + str(ended.value.code or "")

    return run


@pytest.mark.parametrize(
    ("name", "mode"), [("a b.PNG", "P"), ("照片.jpg", "RGB"), ("c.png", "RGBA")]
)
def test_run_classifies_an_image(command, name, mode):
    Image.new("RGB", (30, 20), (0, 0, 255)).convert(mode).save(name)
    assert command("run", "net.hz", name).split()[:2] == ["99.99%", "blue"]


def test_run_reads_arrays_as_people_save_them(command, tmp_path):
    x = normal(2, 3, 4, 5)
    np.savez("expected.npz", x.mean((2, 3)))
    np.save("fortran.npy", np.asfortranarray(x))
    np.save("big.npy", x.astype(">f8"))
    np.savez("named.npz", other=x[0], image=x)
    (tmp_path / "x.JSON").write_bytes(
        json.dumps({"image": x.tolist()}, indent=1).replace("\n", "\r\n").encode("utf-8-sig")
    )
    for file in ("fortran.npy", "big.npy", "named.npz", "x.JSON"):
        assert "matches" in command("run", "net.hz", file, "--expect", "expected.npz")
    command("run", "net.hz", "big.npy", "-o", "got.npz")
    np.testing.assert_allclose(*np.load("got.npz").values(), x.mean((2, 3)), atol=1e-6)


@pytest.mark.parametrize(
    "wrong", [lambda y: y * 1.001, lambda y: y * np.nan, lambda y: y[:1], lambda y: y * 0]
)
def test_expect_fails_on_other_outputs(command, wrong):
    np.save("x.npy", normal(2, 3, 4, 5))
    np.savez("expected.npz", wrong(normal(2, 3, 4, 5).mean((2, 3))))
    assert "differs" in command("run", "net.hz", "x.npy", "--expect", "expected.npz", fails=True)


def test_mistakes_get_one_message(command, tmp_path):
    np.save("flat.npy", normal(3))
    (tmp_path / "ragged.json").write_text("[[1], [2, 3]]")
    for arguments, words in (
        (["missing.hz"], "missing.hz"),
        (["net.hz"], "takes image"),
        (["net.hz", "flat.npy"], "(3,)"),
        (["net.hz", "gone.npy"], "gone.npy"),
        (["net.hz", "ragged.json"], "equal lengths"),
        (["net.hz", "--entry", "decode"], "no entry point"),
        (["net.hz", "--input", "image:3*4"], "data:Nx3x224x224"),
    ):
        message = command("run", *arguments, fails=True)
        assert message.startswith("error: ") and words in message and "Traceback" not in message


def test_json_inputs_by_name(command, tmp_path):
    specs = [hz.InputSpec([2], "int64"), hz.InputSpec([2])]
    hz.save(lambda ids, weights: ids * 10 + weights, "mix.hz", specs)

    def run(*documents, **options):
        for number, document in enumerate(documents):
            (tmp_path / f"{number}.json").write_text(json.dumps(document))
        return command("run", "mix.hz", *(f"{n}.json" for n in range(len(documents))), **options)

    assert "[13. 24.]" in run({"weights": [3, 4], "ids": [1.0, 2.0]})
    assert "cannot hold 2.5" in run({"weights": [3, 4], "ids": [1, 2.5]}, fails=True)
    assert "'ids' must be a number" in run({"weights": [3, 4], "ids": [1, None]}, fails=True)
    assert "ids again" in run({"ids": [1, 2]}, {"ids": [5, 6], "weights": [3, 4]}, fails=True)
    with warnings.catch_warnings(action="always"):
        assert "in order: b as ids, a as weights" in run({"b": [1, 2], "a": [3, 4]})
        assert "warning" not in run([1, 2], [3, 4])


def test_only_scores_are_shown_as_classes(command):
    Image.new("RGB", (4, 4), (0, 0, 255)).save("blue.png")
    spec = [hz.InputSpec([None, 3, 4, 4])]
    hz.save(lambda x: x.mean((1, 2, 3))[:, None] * 90, "age.hz", spec)
    hz.save(lambda x: x.mean((2, 3), keepdims=True), "pooled.hz", spec, labels=LABELS)
    assert "[[30" in command("run", "age.hz", "blue.png")
    assert command("run", "pooled.hz", "blue.png").split()[:2] == ["100.00%", "blue"]


def test_outputs_are_not_written_under_another_format_s_name(command, tmp_path):
    np.save("x.npy", normal(1, 3, 4, 5))
    assert ".npz" in command("run", "net.hz", "x.npy", "-o", "y.npy", fails=True)
    assert not (tmp_path / "y.npy").exists()


def test_labels_cannot_steer_or_upset_the_terminal(command):
    hz.save(lambda x: x * 2, "odd.hz", [hz.InputSpec([2])], labels=["café", "\x1b[2J"])
    np.save("x.npy", normal(2))
    arguments = [sys.executable, "-m", "hybridize", "run", "odd.hz", "x.npy"]
    shown = subprocess.check_output(arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"caf\xe9" in shown and rb"\x1b[2J" in shown


def test_convert_inspect_bench_and_build(command, tmp_path):
    np.save("x.npy", normal(1, 3, 4, 5))
    command("run", "net.hz", "x.npy", "-o", "y.npz")
    command("convert", "net.hz", "other.onnx")
    command("convert", "other.onnx", "again.hz")
    assert "matches" in command("run", "again.hz", "x.npy", "--expect", "y.npz")
    assert "adaptive_avg_pool2d" in command("inspect", "net.hz")
    command("inspect", "other.onnx", "-o", "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["kernels"]
    assert "(2, 3, 9, 9)" in command(
        "bench", "net.hz", "--input", "image:2x3x9x9", "--seconds", "0"
    )
    command("build", "net.hz", "-o", "out")
    assert sorted(p.name for p in (tmp_path / "out").iterdir()) == [
        "libnet.so",
        "net.h",
        "net.weights",
    ]


def test_a_model_defined_in_python(command, tmp_path):
    (tmp_path / "cli_sample.py").write_text("def flip(x):\n    return x if x.sum() > 0 else -x\n")
    (tmp_path / "x.json").write_text("[1, -5]")
    assert "[-1.  5.]" in command("run", "cli_sample:flip", "x.json", "--input", "x:N")


def test_input_shapes():
    assert parse_input("data:Nx3x?x224") == hz.InputSpec(["N", 3, None, 224], name="data")
    assert parse_input("ids:0:batch,max_len:int64") == hz.InputSpec(
        ["batch", "max_len"], "int64", "ids:0"
    )
    assert parse_input("limit::int64") == hz.InputSpec([], "int64", "limit")


def test_a_zoo_name_prints_five_classes(tmp_path):
    from sklearn.datasets import load_sample_image

    Image.fromarray(load_sample_image("china.jpg")).save(tmp_path / "photo.jpg")
    arguments = [sys.executable, "-m", "hybridize", "run", "resnet50", tmp_path / "photo.jpg"]
    lines = subprocess.check_output(arguments, text=True).splitlines()
    assert len(lines) == 5 and "palace" in " ".join(lines)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.webp"])
def test_run_reads_an_image_whose_exif_data_is_damaged(command, name):
    Image.new("RGB", (30, 20), (0, 0, 255)).save(name, exif=b"garbagegarbage")
    assert command("run", "net.hz", name).split()[1] == "blue"


def test_run_takes_numbers_for_flags_and_skips_other_members(command, tmp_path):
    hz.save(hz.to_static(lambda mask: ~mask), "m.hz", [hz.InputSpec((None,), "bool", name="mask")])
    np.savez("want.npz", [True, False])
    np.savez("in.npz", id="a", mask=[0.0, 1.0])
    assert "matches" in command("run", "m.hz", "in.npz", "--expect", "want.npz")
    for text in ("[0, 1]", '{"id": "a", "notes": [{}, null], "mask": [false, true]}'):
        (tmp_path / "in.json").write_text(text)
        assert "matches" in command("run", "m.hz", "in.json", "--expect", "want.npz")
    (tmp_path / "in.json").write_text("[0, 2]")
    assert "cannot hold 2" in command("run", "m.hz", "in.json", fails=True)


def test_run_takes_files_for_inputs_that_no_output_needs(command):
    specs = [hz.InputSpec((None,), name=name) for name in ("mask", "x")]
    hz.save(hz.to_static(lambda mask, x: x * 2), "m.onnx", specs)
    np.save("mask.npy", [0.0])
    np.save("x.npy", [3.0])
    np.savez("want.npz", [6.0])
    for files in (["x.npy"], ["mask.npy", "x.npy"]):
        assert "matches" in command("run", "m.onnx", *files, "--expect", "want.npz")
