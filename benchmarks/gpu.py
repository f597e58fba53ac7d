"""The table for a GPU, against PyTorch eager and `torch.compile`: `make bench DEVICE=cuda`.

Every call ends by bringing its result to the host. Products are in float32 for all contenders.
"""

import copy
import statistics
import sys
from functools import partial

import inference
import networks
import numpy as np
import peers
import torch
import transformers
from run import duration
from timing import OURS, race
from training import step_function

import hybridize as hz

DEVICE = "cuda"
TOKENS = 64


def on_host(function, *arguments):
    return lambda: function(*arguments).cpu().numpy()


def with_peers(ours, make):
    """`make` takes what to do to a module, and gives the call."""
    return {
        OURS: ours,
        "PyTorch eager": make(lambda net: net),
        "torch.compile": make(torch.compile),
    }


@torch.no_grad()
def resnet50():
    net, twin = inference.resnet50_pair(pretrained=False)
    x, layout = inference.normal(8, 3, 224, 224), {"memory_format": torch.channels_last}
    twin, image = twin.to(DEVICE, **layout), torch.tensor(x).to(DEVICE, **layout)
    with hz.no_grad():
        ours = on_host(net.to(DEVICE).hybridize(), hz.tensor(x, device=DEVICE))
        return race(with_peers(ours, lambda wrap: on_host(wrap(twin), image)))


def resnet18_step():
    net, batch = hz.models.resnet18(), (inference.normal(64, 3, 112, 112), np.arange(64))
    original = peers.torch_twin(net, networks.resnet(torch.nn, 18))

    def step_of(framework, model):
        loss = framework.nn.functional.cross_entropy
        step = step_function(
            framework.optim.Adam(model.parameters()), lambda x, y: loss(model(x), y)
        )
        return step, *(framework.tensor(array, device=DEVICE) for array in batch)

    def theirs(wrap):
        twin = copy.deepcopy(original).to(DEVICE, memory_format=torch.channels_last)
        return on_host(*step_of(torch, wrap(twin)))

    step, *tensors = step_of(hz, net.to(DEVICE))
    return race(with_peers(on_host(hz.to_static(step), *tensors), theirs))


@torch.no_grad()
def minilm():
    model = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    model, ids = model.to(DEVICE), torch.arange(1000, 1128, device=DEVICE)[None]

    def call(wrap):
        wrapped = wrap(model)
        return on_host(lambda: wrapped(ids)[0])

    return race(with_peers(call(hz.to_static), call))


@torch.no_grad()
def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(DEVICE)
    ids = torch.arange(100, 116, device=DEVICE)[None]
    settings = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
    generate = partial(model.generate, **settings)
    contenders = {
        OURS: on_host(hz.to_static(lambda ids: model.generate(ids, **settings)), ids),
        "PyTorch eager": on_host(generate, ids),
        # With a static cache, `generate` compiles the step itself.
        "torch.compile": on_host(partial(generate, cache_implementation="static"), ids),
    }
    return race(contenders, tolerance=0)


@torch.no_grad()
def decoding():
    net, h = inference.Decoder().eval(), inference.normal(1, 200)
    twin = peers.torch_twin(net, inference.TorchDecoder()).to(DEVICE)

    def theirs(wrap):
        return on_host(wrap(twin), torch.tensor(h, device=DEVICE))

    with hz.no_grad(), torch.device(DEVICE):  # the decoder makes its first token on the default
        ours = on_host(net.to(DEVICE).hybridize(), hz.tensor(h, device=DEVICE))
        return race(with_peers(ours, theirs), tolerance=0)


# Each row's title, and its goal against `torch.compile`.
ROWS = {
    resnet50: ("ResNet-50, batch 8", 1.2),
    resnet18_step: ("ResNet-18, training step", 1.2),
    minilm: ("MiniLM, 128 tokens", 1.2),
    smollm2: (f"SmolLM2-135M, {TOKENS} new tokens", 1.2),
    decoding: ("greedy decoding, 50 steps", 3),
}


def main(names):
    known = {row.__name__.replace("_", "-"): row for row in ROWS}
    if unknown := set(names) - set(known):
        raise SystemExit(f"No row is named {', '.join(unknown)}. Choose from: {', '.join(known)}.")
    if not (torch.cuda.is_available() and hz.cuda.is_available()):
        raise SystemExit("This needs an NVIDIA GPU, and a PyTorch that was built with CUDA.")
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}\n")
    print("| work | hybridize | PyTorch eager | torch.compile | speed against it | goal |")
    print("| --- | --- | --- | --- | --- | --- |")
    for row in map(known.get, names or known):
        title, goal = ROWS[row]
        times = [statistics.median(seconds) for seconds in row().values()]
        cells = [title, *map(duration, times), f"**{times[2] / times[0]:.2f}**", str(goal)]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
