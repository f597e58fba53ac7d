"""Tiny text models, and what `transformers` writes with them."""

import sys
from unittest import mock

import tokenizers

from hybridize._cli import main

CONTEXT, END = 64, 256
TEMPLATE = """\
{% for message in messages %}
  {% if message.role == 'tool' %}{{ raise_exception('No tools') }}{% endif %}
[{{ message.role }}]{{ message.content }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""


def hybridize(*arguments):
    """The command line. It returns the error, if there is one."""
    with mock.patch.object(sys, "argv", ["hybridize", *map(str, arguments)]):
        try:
            main()
        except SystemExit as exit:
            return exit.code or None


def byte_tokenizer():
    """A token for each byte, so that most characters take several."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, [])
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    return tokenizer


def write_checkpoint(folder):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=END + 1,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=CONTEXT,
        initializer_range=0.3,
        eos_token_id=END,
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=byte_tokenizer(), eos_token="<end>", chat_template=TEMPLATE
    ).save_pretrained(folder)


def greedy(model, ids, count):
    """The new tokens, without one that ends the text."""
    import torch

    new = model.generate(torch.tensor([ids]), max_new_tokens=count, do_sample=False)[0, len(ids) :]
    return [token for token in new.tolist() if token != model.generation_config.eos_token_id]


def expected_answer(folder, prompt, count):
    """The text and the numbers of tokens, for a string or a list of messages."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if isinstance(prompt, list):
        prompt = tokenizer.apply_chat_template(prompt, tokenize=False, add_generation_prompt=True)
    ids = tokenizer.encode(prompt)
    new = greedy(transformers.AutoModelForCausalLM.from_pretrained(folder), ids, count)
    return tokenizer.decode(new), len(ids), len(new)


def echo(ids):
    while True:
        for token in ids:
            yield token.item()


def squares(x):
    """Never ends for a number from 0 to 1. After a zero, it does not even yield."""
    while x.max() < 100:
        assert x.min() >= 0, "negative"
        assert x.max() != 49, "unlucky"
        yield x
        x = x * x
        while x.max() == 0:
            x = x * 2
