"""The examples and the demo run, and learn."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy
from PIL import Image

import hybridize as hz
from hybridize import _demo

EXAMPLES = Path(__file__).parents[2] / "examples"


def output_of(name, capsys):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    return capsys.readouterr().out


def test_demo(capsys):
    _demo.main()
    output = capsys.readouterr().out
    assert float(re.search(r"Accuracy: ([\d.]+)%", output)[1]) >= 97
    differences = [float(text) for text in re.findall(r"imperative scores (\S+)", output)]
    assert len(differences) == 2 and max(differences) < 1e-4
    assert "Alpaydin" in output and "conv2d" in output


def test_digits(capsys):
    assert float(re.search(r"accuracy ([\d.]+)%", output_of("digits.py", capsys))[1]) >= 97


def test_seq2seq(capsys):
    found = re.search(r"(\d+) of 100 reversed, with (\d+) graphs", output_of("seq2seq.py", capsys))
    assert int(found[1]) >= 90 and found[2] == "2"


def test_finetune(tmp_path, capsys, monkeypatch):
    rng = np.random.default_rng(0)
    for name, channel in (("blue", 2), ("red", 0)):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for n in range(10):
            pixels = rng.integers(60, size=(40, 50, 3), dtype=np.uint8)
            pixels[..., channel] += 190
            Image.fromarray(pixels).save(tmp_path / "photos" / name / f"{n}.jpg")
    hz.manual_seed(0)
    weights = {key: value.numpy() for key, value in hz.models.resnet18().state_dict().items()}
    monkeypatch.chdir(tmp_path)
    safetensors.numpy.save_file(weights, "start.safetensors")
    arguments = ["photos", "--size", "32", "--epochs", "8", "--weights", "start.safetensors"]
    monkeypatch.setattr(sys, "argv", ["finetune.py", *arguments])
    assert output_of("finetune.py", capsys).endswith("4 of 4 held out\n")

    tuned = hz.load("finetuned.hz")
    image = hz.data.preprocess_image("photos/red/0.jpg", **tuned.preprocess)
    assert tuned.labels[tuned(image[None]).argmax().item()] == "red"
    np.testing.assert_array_equal(tuned.state_dict()["conv1.weight"], weights["conv1.weight"])
