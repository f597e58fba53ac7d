"""A Llama-style language model in plain Python, which writes text as one native loop.

It loads SmolLM2-135M-Instruct, or another checkpoint of that architecture, from the Hugging Face hub.

    pip install 'hybridize[text]'
    python examples/llama.py "The capital of France is"
"""

import argparse
import json
from pathlib import Path

import hybridize as hz
from hybridize import nn
from hybridize.nn import functional as F

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def rotate(x, cos, sin):
    """Rotary position embedding: turns each pair of features by its position's angle."""
    half = x.shape[-1] // 2
    a, b = x[..., :half], x[..., half:]
    return hz.cat([a * cos - b * sin, b * cos + a * sin], -1)


class Attention(nn.Module):
    def __init__(self, width, heads, shared_heads):
        super().__init__()
        self.heads, self.shared_heads, self.size = heads, shared_heads, width // heads
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, shared_heads * self.size, bias=False)
        self.v_proj = nn.Linear(width, shared_heads * self.size, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)

    def split(self, x, heads):
        return x.reshape(x.shape[0], x.shape[1], heads, self.size).permute(0, 2, 1, 3)

    def forward(self, x, cos, sin, cache):
        q = rotate(self.split(self.q_proj(x), self.heads), cos, sin)
        k = rotate(self.split(self.k_proj(x), self.shared_heads), cos, sin)
        v = self.split(self.v_proj(x), self.shared_heads)
        if cache is not None:  # one new position, which sees all the earlier ones
            k, v = hz.cat([cache[0], k], 2), hz.cat([cache[1], v], 2)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=cache is None, enable_gqa=True)
        return self.o_proj(y.permute(0, 2, 1, 3).reshape(x.shape)), (k, v)


class FeedForward(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm = nn.RMSNorm(width, eps)
        self.self_attn = Attention(
            width, config["num_attention_heads"], config["num_key_value_heads"]
        )
        self.post_attention_layernorm = nn.RMSNorm(width, eps)
        self.mlp = FeedForward(width, config["intermediate_size"])

    def forward(self, x, cos, sin, cache):
        y, cache = self.self_attn(self.input_layernorm(x), cos, sin, cache)
        x = x + y
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Llama(nn.Module):
    """`config` is a checkpoint's `config.json`. The embedding is also the last layer."""

    def __init__(self, config):
        super().__init__()
        width = config["hidden_size"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], width)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))
        self.norm = nn.RMSNorm(width, config["rms_norm_eps"])
        size = width // config["num_attention_heads"]
        rates = config["rope_theta"] ** (-hz.arange(0, size, 2).float() / size)
        self.register_buffer("rates", rates, persistent=False)

    def forward(self, ids, caches=None):
        """The last layer's output and the caches, for a prompt or for one more token."""
        start = 0 if caches is None else caches[0][0].shape[2]
        angles = (hz.arange(ids.shape[1]) + start).float()[:, None] * self.rates
        cos, sin = angles.cos(), angles.sin()
        x, grown = self.embed_tokens(ids), []
        for index, layer in enumerate(self.layers):
            x, cache = layer(x, cos, sin, None if caches is None else caches[index])
            grown.append(cache)
        return x, grown

    def logits(self, x):
        return F.linear(self.norm(x), self.embed_tokens.weight)

    def generate(self, prompt, max_new_tokens, end=-1):
        """Yields the likeliest next token again and again, up to the token `end`."""
        x, caches = self(prompt[None])
        x = x[:, -1:]
        for count in range(1, max_new_tokens + 1):
            token = self.logits(x).argmax(-1)
            if token == end:
                break
            yield token.item()
            if count < max_new_tokens:
                x, caches = self(token, caches)


def load(name=REPOSITORY):
    """The model and the folder of its files."""
    folder = Path(name)
    if not folder.is_dir():
        from huggingface_hub import hf_hub_download

        for file in ("model.safetensors", "tokenizer.json", "config.json"):
            folder = Path(hf_hub_download(name, file)).parent
    model = Llama(json.loads((folder / "config.json").read_text()))
    weights = hz.load_weights(folder)
    model.load_state_dict({key.removeprefix("model."): array for key, array in weights.items()})
    return model.eval(), folder


def main():
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt")
    parser.add_argument("--model", default=REPOSITORY, help="a name on the hub, or a folder")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    options = parser.parse_args()

    model, folder = load(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    end = json.loads((folder / "config.json").read_text())["eos_token_id"]
    prompt = hz.tensor(tokenizer.encode(options.prompt).ids)

    generate = hz.to_static(model.generate)
    text = DecodeStream(skip_special_tokens=True)
    print(options.prompt, end="", flush=True)
    for token in generate(prompt, options.max_new_tokens, end):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
