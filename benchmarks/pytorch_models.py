"""The rows that capture a model of `transformers`, against our own ONNX import and `torch.compile`."""

import copy
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import peers
import torch
import transformers
from inference import RESNET50_FLOPS, normal
from timing import OURS, THREADS, race

import hybridize as hz


class FirstOutput(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *inputs):
        result = self.model(*inputs)
        return result if isinstance(result, torch.Tensor) else result[0]


def compare(model, *arrays, layout=torch.contiguous_format):
    torch.set_num_threads(THREADS)
    model = FirstOutput(model).eval()
    tensors = [torch.tensor(array) for array in arrays]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(peers.onnx_bytes(model, *arrays))
        imported = hz.load(path)
    twin = copy.deepcopy(model).to(memory_format=layout)
    laid_out = [x.contiguous(memory_format=layout) for x in tensors]
    contenders = {
        OURS: partial(hz.to_static(model), *tensors),
        "ours through ONNX": partial(imported, *arrays),
        "torch.compile": partial(torch.compile(twin), *laid_out),
    }
    with torch.no_grad():
        return race(contenders)


def encoder_flops(tokens):
    return 12 * tokens * (24 * 768**2 + 4 * tokens * 768)


def resnet50():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return compare(model, normal(1, 3, 224, 224), layout=torch.channels_last), RESNET50_FLOPS


def bert():
    ids = np.random.default_rng(0).integers(1000, 30000, (1, 128))
    model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    return compare(model, ids, np.ones_like(ids)), encoder_flops(128)


def vit():
    model = transformers.ViTForImageClassification(transformers.ViTConfig())
    return compare(model, normal(1, 3, 224, 224)), encoder_flops(197)
