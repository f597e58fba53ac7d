"""The rows that need a new process for each measurement. A child prints the figure it measured."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import peers
from inference import normal, resnet50_pair
from timing import OURS, interleave

import hybridize as hz

PRELUDE = "import time, numpy as np\nx = np.zeros((1, 3, 224, 224), np.float32)\n"
START = "\nstart = time.perf_counter()\n"
LOAD = "import hybridize as hz; net = hz.models.resnet50(pretrained={!r}).eval()"


def child(code, **variables):
    script = PRELUDE + code + "\nprint(time.perf_counter() - start)"
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {name: value or empty for name, value in variables.items()}
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=environment,
            cwd=Path(__file__).parent,
            stdout=subprocess.PIPE,
            check=True,
        )
    return float(done.stdout.split()[-1])


def weights_file():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")


# Our code and PyTorch's, each with the line at which the clock starts.
_COLD = {
    "resnet50": (
        "{load}{start}net.hybridize(); net(x)",
        "net = networks.resnet(torch.nn, 50).eval(); torch.set_grad_enabled(False)"
        "{start}torch.compile(net)(torch.tensor(x))",
    ),
    "bert": ("{bert}{start}hz.to_static(net)(ids)", "{bert}{start}torch.compile(net)(ids)"),
    "gpt-step": (
        "net, xp = networks.gpt(hz, hz.nn), hz{step}{start}hz.to_static(step)(net)",
        "net, xp = networks.gpt(torch, torch.nn), torch{step}{start}step(torch.compile(net))",
    ),
}
_BERT = """import torch, transformers; torch.set_grad_enabled(False)
net, ids = transformers.BertModel(transformers.BertConfig()).eval(), torch.arange(128)[None]"""
_STEP = """
ids, optimizer = xp.arange(1024).reshape(8, 128), xp.optim.AdamW(net.parameters())
def step(model):
    model(ids, ids).backward()
    optimizer.step()"""


def cold_start(model="resnet50"):
    """From the call that asks for compilation to the first result."""
    parts = {"load": LOAD.format(weights_file()), "start": START, "bert": _BERT, "step": _STEP}
    ours, theirs = (code.format(**parts) for code in _COLD[model])
    ours, theirs = "import hybridize as hz, networks\n" + ours, "import torch, networks\n" + theirs
    codes = {OURS: ours, "torch.compile": theirs}
    return interleave(
        codes, lambda code: child(code, HYBRIDIZE_CACHE="", TORCHINDUCTOR_CACHE_DIR=""), 2
    ), 0


def warm_start(saved=False):
    """From the import, through reading the weights, to the first result."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "resnet50.onnx")
        (net, twin), ours = resnet50_pair(), LOAD.format(weights_file()) + ".hybridize()"
        path.write_bytes(peers.onnx_bytes(twin, normal(1, 3, 224, 224)))
        if saved:
            hz.save(net, path.with_suffix(".hz"), [hz.InputSpec((None, 3, None, None))])
            ours = f"import hybridize as hz; net = hz.load({str(path.with_suffix('.hz'))!r})"
        theirs = f"import onnxruntime as rt; s = rt.InferenceSession({str(path)!r})"
        theirs += "; s.run(None, {s.get_inputs()[0].name: x})"
        codes = {
            OURS: START + ours + "; net(x)",
            "ONNX Runtime": START + theirs,
        }
        child(codes[OURS])
        return interleave(codes, child, 9), 0


def import_time():
    def measure(module):
        code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-c", code]))

    return interleave({OURS: "hybridize", "NumPy": "numpy"}, measure), 0
