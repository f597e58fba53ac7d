"""The rows that run a trained model. Each returns the times, and the operations in one call."""

from functools import partial

import networks
import numpy as np
import peers
import torch
from huggingface_hub import hf_hub_download
from timing import OURS, race

import hybridize as hz
from hybridize._cpu.target import host_target

RESNET50_FLOPS = 8.18e9


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def resnet50_pair(pretrained=True):
    net = hz.models.resnet50(pretrained=pretrained).eval()
    return net, peers.torch_twin(net, networks.resnet(torch.nn, 50))


def against_runtimes(net, twin, x, runtimes=("ONNX Runtime", "OpenVINO")):
    model, makers = (
        peers.onnx_bytes(twin, x),
        {"ONNX Runtime": peers.onnx_runtime, "OpenVINO": peers.openvino},
    )
    net.hybridize()
    return race(
        {OURS: partial(net, x)} | {name: partial(makers[name](model), x) for name in runtimes}
    )


def resnet50(batch=1, pretrained=True, **options):
    return against_runtimes(
        *resnet50_pair(pretrained), normal(batch, 3, 224, 224), **options
    ), batch * RESNET50_FLOPS


def resnet50_bfloat16():
    if not host_target().has_bfloat16:
        raise SystemExit("This CPU has no bfloat16 instructions, so both sides would use float32.")
    (net, twin), x = resnet50_pair(), normal(1, 3, 224, 224)
    exact, peer = net(x).numpy(), peers.openvino(peers.onnx_bytes(twin, x), "bf16")
    net.hybridize(precision="bfloat16")
    if not exact.argmax() == net(x).numpy().argmax() == peer(x).argmax():
        raise SystemExit("bfloat16 changed the top class")
    return race(
        {OURS: partial(net, x), "OpenVINO": partial(peer, x)}, tolerance=0.1
    ), RESNET50_FLOPS


def resnet50_imperative():
    (net, twin), x = resnet50_pair(), normal(1, 3, 224, 224)
    with torch.no_grad(), hz.no_grad():
        return race(
            {OURS: partial(net, hz.tensor(x)), "PyTorch eager": partial(twin, torch.tensor(x))}
        ), RESNET50_FLOPS


def mobilenet_v2():
    net = networks.mobilenet_v2(hz.nn)
    with hz.no_grad():
        for _ in range(30):  # realistic statistics, or random weights would give a constant output
            net(normal(2, 3, 64, 64))
    twin = peers.torch_twin(net.eval(), networks.mobilenet_v2(torch.nn))
    return against_runtimes(net, twin, normal(1, 3, 224, 224)), 0.6e9


def minilm(lengths=(128,)):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    fixed = (1, lengths[0]) if len(lengths) == 1 else None
    models = {
        OURS: hz.load(path),
        "ONNX Runtime": peers.onnx_runtime(path),
        "OpenVINO": peers.openvino(path, shape=fixed),
    }
    tokens = [np.random.default_rng(n).integers(1000, 30000, (1, n)) for n in lengths]
    inputs = [(ids, np.ones_like(ids), np.zeros_like(ids)) for ids in tokens]

    def run(model):
        return [model(*arguments) for arguments in inputs][-1]

    flops = sum(6 * n * (24 * 384**2 + 4 * n * 384) for n in lengths)
    return race({name: partial(run, model) for name, model in models.items()}), flops


def minilm_quantized():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    inputs = ids, np.ones_like(ids), np.zeros_like(ids)
    models = {OURS: hz.load(path), "ONNX Runtime": peers.onnx_runtime(path)}
    # A last bit can move a value to the next of its 256 levels, and every layer rounds again.
    return race({name: partial(model, *inputs) for name, model in models.items()}, 0.1), 0


def lstm():
    net, x = hz.nn.LSTM(64, 32).eval(), normal(2, 32, 64)
    twin, tensor = peers.torch_twin(net, torch.nn.LSTM(64, 32)), torch.tensor(x)
    net.hybridize()
    contenders = {
        OURS: lambda: net(x)[0],
        "ONNX Runtime": partial(peers.onnx_runtime(peers.onnx_bytes(twin, x)), x),
    }
    with torch.inference_mode():
        return race(contenders | {"PyTorch": lambda: twin(tensor)[0]}), 2 * 64 * 96 * 128


STEPS, END = 50, -1  # no word ends the sentence, so every contender takes all the steps


class Decoder(hz.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell = hz.nn.Embedding(256, 64), hz.nn.LSTMCell(64, 200)
        self.out = hz.nn.Linear(200, 256)

    def forward(self, h):
        state, tokens = (h, h), [hz.zeros((1,), dtype=hz.int64)]
        while tokens[-1] != END and len(tokens) <= STEPS:
            state = self.cell(self.embed(tokens[-1]), state)
            tokens.append(hz.argmax(self.out(state[0]), axis=1))
        return hz.concat(tokens)


class TorchDecoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.cell = torch.nn.Embedding(256, 64), torch.nn.LSTMCell(64, 200)
        self.out = torch.nn.Linear(200, 256)
        self.steps, self.end = STEPS, END

    def forward(self, h):
        c, token = h, torch.zeros(1, dtype=torch.int64)
        tokens, count = token, 0  # PyTorch's exporter would freeze the length of `tokens`
        while bool(token != self.end) and count < self.steps:
            count += 1
            h, c = self.cell(self.embed(token), (h, c))
            token = self.out(h).argmax(1)
            tokens = torch.cat([tokens, token])
        return tokens


def jax_decoder(net):
    import jax
    import jax.numpy as jnp

    weights = peers.jax_weights(net)
    weights["embed.weight"] = weights["embed.weight"].T

    @jax.jit
    def decode(weights, h):
        def step(carried):
            n, tokens, state = carried
            state = peers.jax_lstm_cell(
                weights, "cell", weights["embed.weight"][tokens[n]][None], state
            )
            word = jnp.argmax(state[0] @ weights["out.weight"] + weights["out.bias"])
            return n + 1, tokens.at[n + 1].set(word), state

        start = (0, jnp.zeros(STEPS + 1, jnp.int32), (h, h))
        return jax.lax.while_loop(lambda s: (s[1][s[0]] != END) & (s[0] < STEPS), step, start)[1]

    return lambda h: decode(weights, h).block_until_ready()


def greedy_decoding():
    import jax.numpy as jnp

    net, h = Decoder().eval(), normal(1, 200)
    script = torch.jit.script(peers.torch_twin(net, TorchDecoder()))
    contenders = {
        OURS: partial(net.hybridize(), h),
        "JAX": partial(jax_decoder(net), jnp.asarray(h)),
        "ONNX Runtime": partial(peers.onnx_runtime(peers.onnx_bytes(script, h)), h),
        "TorchScript": partial(script, torch.tensor(h)),
    }
    with torch.inference_mode():
        return race(contenders, tolerance=0), 2 * STEPS * (264 * 800 + 200 * 256)


def tiny_call():
    import jax

    ours = hz.to_static(lambda x, y: x + y if x > y else x - y)
    theirs = jax.jit(lambda x, y: jax.lax.cond(x > y, lambda: x + y, lambda: x - y))
    x, y = jax.numpy.float32(3), jax.numpy.float32(2)
    return race(
        {
            OURS: partial(ours, hz.tensor(3.0), hz.tensor(2.0)),
            "jax.jit": lambda: theirs(x, y).block_until_ready(),
        }
    ), 0
