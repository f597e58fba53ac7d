"""SmolLM2's perplexity with each kind of weights, and llama.cpp's. `perplexity.py TEXT_FILE`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.special import log_softmax
from text import KINDS, Peer, gguf_file, llama
from tokenizers import Tokenizer

import hybridize as hz

PIECES, LENGTH = 12, 512


def perplexity(logits_of, pieces):
    """Of every token of each piece but its first."""
    losses = [
        -log_softmax(np.asarray(logits_of(ids)), 1)[np.arange(LENGTH - 1), ids[1:]]
        for ids in pieces
    ]
    return float(np.exp(np.mean(losses, dtype=np.float64)))


def main(path):
    model, folder = llama.load()
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(Path(path).read_text()).ids
    starts = np.linspace(0, len(ids) - LENGTH, PIECES).astype(int)
    pieces = [np.array(ids[start : start + LENGTH]) for start in starts]
    print("| weights | hybridize | llama.cpp |\n| --- | --- | --- |")
    for weights in (None, "int8", "int4"):
        static = hz.to_static(lambda ids: model.logits(model(ids[None])[0][0]), weights=weights)
        with tempfile.TemporaryDirectory() as out, hz.no_grad():
            peer = Peer(gguf_file(model, folder, weights, out), len(model.embed_tokens.weight))
            ours, theirs = perplexity(static, pieces), perplexity(peer.all_logits, pieces)
        print(
            f"| {weights or 'float32'}, {KINDS[weights]} | {ours:.2f} | {theirs:.2f} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
