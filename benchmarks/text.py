"""The rows that run SmolLM2-135M, against llama.cpp with weights of the same width.

Ours is `examples/llama.py`. A row's figure is the time for one token.
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from timing import OURS, SETTLE_SECONDS, THREADS, Traffic, interleave, require_agreement

import hybridize as hz

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import llama

KINDS = {None: "F32", "float16": "F16", "int8": "Q8_0", "int4": "Q4_0"}
WRITTEN = 48
NAMES = {
    "embed_tokens": "token_embd",
    "layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def write_gguf(model, config, path):
    """In float32, without a vocabulary."""
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("none")
    half = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in model.state_dict().items():
        array = tensor.numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbouring features
            array = array.reshape(-1, 2, half, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        for ours, theirs in NAMES.items():
            name = name.replace(ours, theirs)
        writer.add_tensor("output_norm.weight" if name == "norm.weight" else name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def gguf_file(model, folder, weights, out):
    """As llama.cpp's own quantiser writes it, which keeps the tied embedding in 8 bits for Q4_0."""
    import llama_cpp

    wide, narrow = Path(out, "wide.gguf"), Path(out, f"{KINDS[weights]}.gguf")
    write_gguf(model, json.loads((folder / "config.json").read_text()), wide)
    if weights is None:
        return wide
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{KINDS[weights]}")
    if llama_cpp.llama_model_quantize(bytes(wide), bytes(narrow), settings):
        raise SystemExit(f"llama.cpp could not write {KINDS[weights]}")
    return narrow


class Peer:
    """llama.cpp through its C interface, so that no sampler in Python is timed."""

    def __init__(self, path, vocabulary, flash=False):
        import llama_cpp as c

        self.c, self.vocabulary, settings = c, vocabulary, c.llama_context_default_params()
        c.llama_backend_init()
        settings.n_ctx = 1024 + 4 * WRITTEN
        settings.n_threads = settings.n_threads_batch = THREADS
        settings.flash_attn_type = int(flash)
        model = c.llama_model_load_from_file(bytes(path), c.llama_model_default_params())
        self.context = c.llama_init_from_model(model, settings)

    def logits(self, tokens):
        c = self.c
        ids = (c.llama_token * len(tokens))(*tokens)
        if c.llama_decode(self.context, c.llama_batch_get_one(ids, len(tokens))):
            raise SystemExit("llama.cpp could not decode")
        return np.ctypeslib.as_array(c.llama_get_logits_ith(self.context, -1), (self.vocabulary,))

    def all_logits(self, tokens):
        c, batch = self.c, self.c.llama_batch_init(len(tokens), 0, 1)
        self.restart()
        batch.n_tokens = len(tokens)
        for at, token in enumerate(tokens):
            batch.token[at], batch.pos[at], batch.logits[at] = token, at, True
            batch.n_seq_id[at], batch.seq_id[at][0] = 1, 0
        if c.llama_decode(self.context, batch):
            raise SystemExit("llama.cpp could not decode")
        c.llama_batch_free(batch)
        shape = len(tokens), self.vocabulary
        return np.ctypeslib.as_array(c.llama_get_logits(self.context), shape)

    def restart(self):
        self.c.llama_memory_clear(self.c.llama_get_memory(self.context), True)

    def generate(self, prompt, count):
        self.restart()
        tokens = prompt.tolist()
        for _ in range(count):
            tokens = [int(self.logits(tokens).argmax())]
            yield tokens[0]


def seconds_a_token(generate, prompt, is_reading):
    time.sleep(SETTLE_SECONDS)
    start, stamps = time.perf_counter(), []
    for _ in generate(prompt, 1 if is_reading else 1 + WRITTEN):
        stamps.append(time.perf_counter())
    return (stamps[0] - start) / len(prompt) if is_reading else (stamps[-1] - stamps[0]) / WRITTEN


def smollm2(weights, length, is_reading=False):
    model, folder = llama.load()
    prompt = np.random.default_rng(0).integers(100, 30000, length)
    ours = hz.to_static(model.generate, weights=weights)
    with tempfile.TemporaryDirectory() as out, hz.no_grad():
        path = gguf_file(model, folder, weights, out)
        vocabulary = model.embed_tokens.weight.shape[0]
        peers = {"llama.cpp": Peer(path, vocabulary)}
        peers["with flash attention"] = Peer(path, vocabulary, True)
        exact = model.logits(model(hz.tensor(prompt[None, :4]))[0][:, -1])[0]
        found = {name: peer.logits(prompt[:4].tolist()) for name, peer in peers.items()}
        require_agreement({OURS: exact} | found, {"int8": 0.1, "int4": 0.5}.get(weights, 0.01))
        list(ours(prompt, 2))
        contenders = {OURS: ours} | {name: peer.generate for name, peer in peers.items()}
        measure = partial(seconds_a_token, prompt=prompt, is_reading=is_reading)
        times = interleave(contenders, measure, 5 if length > 100 else 9)
        size = path.stat().st_size
    count = sum(weight.numel() for weight in model.layers.parameters())
    return times, 2 * count if is_reading else Traffic(size)
