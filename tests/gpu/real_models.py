"""Compiles every kernel of four real networks. `python tests/gpu/real_models.py [NAME...]` prints
what they need on each architecture. The weights are random, since no kernel depends on them."""

import sys

import numpy as np

import hybridize as hz
from hybridize._cuda.compiling import compile_all
from hybridize.nn import functional as F

# The least shared memory that a program may have on any GPU of these generations.
SHARED_BYTES = {80: 99 << 10, 90: 227 << 10}


def resnet50(**options):
    net = hz.models.resnet50().eval().hybridize(**options)
    return hz.explain(net, hz.zeros(1, 3, 224, 224), device="cuda")


def resnet18_step():
    net = hz.models.resnet18(num_classes=10)
    sgd = hz.optim.SGD(net.parameters(), 0.1, 0.9)

    def step(images, labels):
        loss = F.cross_entropy(net(images), labels)
        sgd.minimize(loss)
        return loss

    return hz.explain(step, hz.zeros(32, 3, 32, 32), np.zeros(32, np.int64), device="cuda")


def minilm():
    import torch
    import transformers

    sizes = {"hidden_size": 384, "intermediate_size": 1536, "num_attention_heads": 12}
    model = transformers.BertModel(transformers.BertConfig(num_hidden_layers=6, **sizes)).eval()
    ids = torch.ones(1, 128, dtype=torch.int64)
    with torch.no_grad(), hz.no_grad():
        return hz.explain(model, ids, torch.ones_like(ids), device="cuda")


def smollm2(**options):
    """The whole loop, with sampling. It has 2 of the 30 layers, which all have the same kernels."""
    import torch
    import transformers

    from hybridize._torch.language_models import decoder_of

    config = transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=2,
        num_attention_heads=9,
        num_key_value_heads=3,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    decoder = hz.to_static(
        decoder_of(transformers.LlamaForCausalLM(config).eval()).generate, **options
    )
    with torch.no_grad(), hz.no_grad():
        return hz.explain(decoder, torch.arange(9), 16, 0.7, 0.9, 0, device="cuda")


MODELS = {
    "resnet50": resnet50,
    "resnet50-bfloat16": lambda: resnet50(precision="bfloat16"),
    "resnet18-step": resnet18_step,
    "minilm": minilm,
    "smollm2": smollm2,
    "smollm2-int4": lambda: smollm2(weights="int4"),
}


def compiled(report, architecture):
    """Each distinct function with its algorithm and cubin, those that prepare weights included."""
    plan = report._call.plan
    codes = [code for graph in (plan.prologue, plan.main) for code in graph.kernels.values()]
    names = {launch.function: code.algorithm for code in codes for launch in code.launches}
    return [(names[f], cubin) for f, cubin in compile_all(names, architecture).items()]


def faults(kernels, architecture):
    for algorithm, cubin in kernels:
        if cubin.spilled_bytes:
            yield f"{algorithm}: {cubin.spilled_bytes} bytes of spilled registers"
        if cubin.shared_bytes > SHARED_BYTES[architecture]:
            yield f"{algorithm}: {cubin.shared_bytes} bytes of shared memory"
        if ("product" in algorithm or "attention" in algorithm) and "mma" not in cubin.ptx:
            yield f"{algorithm}: no tensor cores"


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        report = MODELS[name]()
        for architecture in SHARED_BYTES:
            kernels = compiled(report, architecture)
            print(
                f"{name}, sm_{architecture}: {len(kernels)} distinct kernels, at most",
                f"{max(cubin.registers for _, cubin in kernels)} registers and",
                f"{max(cubin.shared_bytes for _, cubin in kernels)} bytes of shared memory",
                *(f"\n  {fault}" for fault in faults(kernels, architecture)),
                flush=True,
            )
