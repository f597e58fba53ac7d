"""A slice of `architectures.py`, text generation and einops, all unmodified."""

import subprocess
import sys
from pathlib import Path

import architectures
import einops
import einops.layers.torch
import numpy as np
import pytest
import torch
from torch_agreement import agree, assert_same, without_compiler

import hybridize as hz


def test_architectures_equal_pytorch_and_run_from_a_file_without_it(tmp_path):
    names = ["distilbert", "vit"]
    for name in names:
        architectures.check(name, folder=tmp_path)
    script = Path(architectures.__file__).with_name("saved_models.py")
    done = subprocess.run([sys.executable, script, tmp_path], capture_output=True, text=True)
    assert done.stdout.splitlines() == [f"{name}: equal" for name in sorted(names)], done.stderr


@pytest.mark.parametrize("name", ["mixtral", "t5", "wav2vec2", "resnet18", "convnext_atto"])
def test_architectures_equal_pytorch(name):
    architectures.check(name)


@pytest.mark.parametrize("beams", [1, 2])
def test_generate_is_one_graph_for_any_prompt(beams, tmp_path):
    torch.manual_seed(0)
    model, _ = architectures.from_transformers("gpt2", "AutoModelForCausalLM")

    def generate(ids):
        return model.generate(ids, max_new_tokens=6, do_sample=False, num_beams=beams)

    prompts = [torch.randint(3, 100, shape) for shape in ((1, 3), (2, 5), (1, 1))]
    static = agree(generate, *[(prompt,) for prompt in prompts])
    if beams == 1:
        hz.save(static, tmp_path / "generate.hz")
        with without_compiler():
            found = hz.load(tmp_path / "generate.hz")(prompts[1].numpy())
        np.testing.assert_array_equal(found.numpy(), generate(prompts[1]))


def test_a_changed_configuration_is_seen():
    model, inputs = architectures.from_transformers("gpt2")
    static, given = hz.to_static(model), inputs(1)
    with torch.no_grad(), without_compiler():
        static(**given)
        model.config.use_cache = False
        assert_same(static(**given), model(**given))
    assert static.captures == 2


def test_einops():
    patches = einops.layers.torch.Rearrange("b c (h p) w -> b (h w) (p c)", p=2)

    def function(x):
        rows = einops.repeat(patches(x), "b n d -> b n (d r)", r=2)
        return einops.reduce(rows, "b n d -> b d", "mean"), einops.rearrange(x, "b ... -> ... b")

    agree(function, (torch.randn(2, 3, 4, 5),), (torch.randn(1, 3, 6, 2),))
