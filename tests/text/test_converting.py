import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest
import torch
import transformers
from capture.random_programs import without_compiler
from text.text_models import CONTEXT, END, expected_answer, greedy, hybridize

import hybridize as hz
from hybridize._cli.text import names_language_model
from hybridize._formats.running.module import LoadedModel
from hybridize._formats.save import as_model
from hybridize._torch import language_models


@pytest.fixture(scope="module")
def reference(text_folder):
    return transformers.AutoModelForCausalLM.from_pretrained(text_folder / "tiny")


@pytest.fixture(scope="module")
def loaded(text_folder):
    return hz.load(text_folder / "tiny.hz")


def test_greedy_tokens_are_those_of_transformers(loaded, reference):
    for ids, count in (([7], 9), ([3, 1, 4, 1, 5], 30), ([9, 2], 1)):
        assert list(loaded.generate(ids, count, 0.0, 1.0, 0)) == greedy(reference, ids, count)
    ids = list(range(CONTEXT - 2))
    assert list(loaded.generate(ids, 50, 0.0, 1.0, 0)) == greedy(reference, ids, 2)


def test_the_graph_reads_the_prompt_once_and_then_one_token_at_a_time(loaded):
    graph = loaded._program.model.entries["generate"].inference.graph
    (loop,) = (node for node in graph.nodes if node.op.name == "while")
    steps = list(loop.regions[0].walk())
    assert [node.result.shape[-2] for node in steps if node.op.name == "attention"] == [1, 1]
    logits = [n.result for n in graph.walk() if n.op.name == "matmul" and END + 1 in n.result.shape]
    assert [value.type.size for value in logits] == [END + 1] * 2
    assert not any("sort" in node.op.name for node in graph.walk())


@pytest.mark.parametrize(("temperature", "top_p"), [(0.7, 1.0), (1.5, 0.5), (1.0, 0.0)])
def test_samples_follow_the_distribution_of_transformers(loaded, reference, temperature, top_p):
    ids, draws = torch.tensor([[3, 1, 4]]), 800
    scores = reference(ids).logits[:, -1].detach() / temperature
    chances = transformers.TopPLogitsWarper(top_p)(ids, scores).softmax(-1)[0].numpy()
    runs = (loaded.generate([3, 1, 4], 1, temperature, top_p, seed) for seed in range(draws))
    counts = Counter(next(run, END) for run in runs)
    assert all(chances[token] > 0 for token in counts)
    found = np.cumsum([counts[token] / draws for token in np.argsort(chances)])
    # Kolmogorov's bound, at one in a thousand.
    assert np.abs(found - np.cumsum(np.sort(chances))).max() < 1.95 / draws**0.5


SMALL = {"vocab_size": 40, "num_hidden_layers": 1, "hidden_size": 16, "num_attention_heads": 2}
OTHERS = {
    "gpt2": {"eos_token_id": 0, "bos_token_id": 0},
    "mistral": {"sliding_window": 4, "intermediate_size": 8, "num_key_value_heads": 1},
    "openai-gpt": {},  # which has no cache
}


@pytest.mark.parametrize("kind", OTHERS)
def test_other_architectures(kind):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.5, **SMALL, **OTHERS[kind])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    decoder = language_models.decoder_of(model)
    assert (decoder.cache_name is None) == (kind == "openai-gpt")
    loaded = LoadedModel(as_model(decoder.generate, language_models.INPUTS))
    with without_compiler():
        for ids in ([5], [3, 9, 4, 8, 5, 7]):
            assert list(loaded(ids, 7, 0.0, 1.0, 0)) == greedy(model, ids, 7)


def test_run_answers_a_prompt_without_pytorch(text_folder):
    code = "import sys; sys.modules['torch'] = None; from hybridize._cli import main; main()"
    arguments = ["run", text_folder / "echo.hz", "--prompt", "né\t€\x1b", "--max-tokens", "16"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert done.stdout.decode() == "[user]né\t€\\x1b\n[\n", done.stderr


def test_run_writes_what_transformers_writes(text_folder, capsys):
    expected = expected_answer(text_folder / "tiny", "Hello", 12)[0]
    capsys.readouterr()
    hybridize("run", text_folder / "tiny.hz", "--prompt", "Hello", "--raw", "--max-tokens", 12)
    shown = "".join(ascii(c)[1:-1] if c < " " and c not in "\n\t" else c for c in expected)
    assert capsys.readouterr().out == shown + "\n"


def test_mistakes_on_the_command_line(text_folder, tmp_path):
    tiny, out = text_folder / "tiny.hz", tmp_path / "out.hz"
    shutil.copytree(text_folder / "tiny", tmp_path / "mute", ignore=shutil.ignore_patterns("tok*"))
    transformers.T5Config().save_pretrained(tmp_path / "t5")
    for arguments, words in (
        (["convert", tmp_path / "mute", out], "tokenizer"),
        (["convert", tmp_path / "t5", out], "not a causal language model"),
        (["run", tiny, "--prompt", "a" * CONTEXT], f"context holds {CONTEXT} tokens"),
        (["run", tiny, "--prompt", "a", "--top-p", "1.5"], "top_p must be a number from 0 to 1"),
        (["run", text_folder / "squares.hz", "--prompt", "a"], "no tokenizer.json"),
    ):
        assert words in hybridize(*arguments)
    assert not out.exists()


def test_files_are_not_taken_for_names_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved" / "net-symbol.json").touch()
    assert names_language_model("owner/model-0.5B")
    assert not any(map(names_language_model, ["saved/net", "saved", "a/b.onnx", "resnet18", "a:b"]))
