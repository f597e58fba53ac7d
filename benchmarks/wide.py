"""Prints the table of other people's models. `python benchmarks/wide.py [MODEL...]`.

Each is built at full size from its library's configuration, with random weights, and runs once through
ONNX and once through the PyTorch front end.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import peers
from timing import OURS, THREADS, duration, race, speed_text, speeds

import hybridize as hz

CAPTURED = "captured"
PEERS = {"ONNX Runtime": peers.onnx_runtime, "OpenVINO": peers.openvino}


def of_timm(name, side=224):
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "pytorch"))
    from architectures import imported_timm

    return imported_timm().create_model(name), (1, 3, side, side)


def of_transformers(name, shape, **settings):
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings)), shape


def whisper_encoder(width, layers):
    sizes = {"d_model": width, "encoder_layers": layers, "encoder_ffn_dim": 4 * width}
    sizes |= dict.fromkeys(("encoder_attention_heads", "decoder_attention_heads"), width // 64)
    model, shape = of_transformers("WhisperModel", (1, 80, 3000), **sizes)
    return model.encoder, shape


def detr():
    import transformers

    backbone = transformers.ResNetConfig(out_features=["stage4"])
    return of_transformers("DetrForObjectDetection", (1, 3, 480, 480), backbone_config=backbone)


MODELS = {
    "ConvNeXt-T": partial(of_timm, "convnext_tiny"),
    "EfficientNet-B0": partial(of_timm, "efficientnet_b0"),
    "EfficientNetV2-S": partial(of_timm, "tf_efficientnetv2_s", 300),
    "MobileNetV3-L": partial(of_timm, "mobilenetv3_large_100"),
    "RegNetY-1.6GF": partial(of_timm, "regnety_016"),
    "Swin-T": partial(of_timm, "swin_tiny_patch4_window7_224"),
    "MobileViT-S": partial(of_timm, "mobilevit_s", 256),
    "DeiT-S": partial(of_timm, "deit_small_patch16_224"),
    "SegFormer-B0": partial(of_transformers, "SegformerForSemanticSegmentation", (1, 3, 512, 512)),
    "DETR": detr,
    "DistilBERT-512": partial(of_transformers, "DistilBertModel", (1, 512)),
    "wav2vec2-base": partial(of_transformers, "Wav2Vec2Model", (1, 48000)),
    "Whisper-tiny-encoder": partial(whisper_encoder, 384, 4),
    "HiFi-GAN": partial(of_transformers, "SpeechT5HifiGan", (1, 64, 80), initializer_range=0.03),
}


def build(name):
    """The model, whose result is one tensor, and its input."""
    import torch
    from pytorch_models import FirstOutput

    torch.manual_seed(0)
    model, shape = MODELS[name]()
    random = np.random.default_rng(0)
    takes_tokens = getattr(model, "main_input_name", "") == "input_ids"
    x = random.integers(1000, 30000, shape) if takes_tokens else random.standard_normal(shape, "f")
    model = FirstOutput(model).eval()
    # Without real statistics, random weights give outputs that vanish or overflow.
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    if norms:
        for layer in norms:
            layer.train().momentum = 1.0
            torch.nn.init.uniform_(layer.weight, 0.2, 1.0)
        with torch.no_grad():
            model(torch.tensor(x))
    return model.eval(), x


def measure(name):
    import torch

    model, x = build(name)
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = Path(folder, "model.onnx")
        path.write_bytes(peers.onnx_bytes(model, x))
        contenders = {
            OURS: partial(hz.load(path), x),
            CAPTURED: partial(hz.to_static(model), torch.tensor(x)),
        }
        contenders |= {peer: partial(make(str(path)), x) for peer, make in PEERS.items()}
        print(json.dumps(race(contenders, rounds=7)))


def main(names):
    if names[:1] == ["--measure"]:
        return measure(names[1])
    if unknown := set(names) - set(MODELS):
        raise SystemExit(f"No model is {', '.join(unknown)}. Choose from: {', '.join(MODELS)}.")
    print(f"{THREADS} threads\n")
    print(f"| model | hybridize | {' | '.join(PEERS)} | speed through ONNX | captured |")
    print("| --- " * (4 + len(PEERS)) + "|")
    medians = []
    for name in names or MODELS:
        done = subprocess.run([sys.executable, __file__, "--measure", name], stdout=subprocess.PIPE)
        if done.returncode:
            raise SystemExit(f"{name} could not run.")
        times = json.loads(done.stdout.splitlines()[-1])
        ratios = [speeds(times[route], [times[p] for p in PEERS]) for route in (OURS, CAPTURED)]
        medians.append([statistics.median(route) for route in ratios])
        cells = [duration(statistics.median(times[contender])) for contender in (OURS, *PEERS)]
        print(f"| {' | '.join([name, *cells, *map(speed_text, ratios)])} |", flush=True)
    means = [f"**{statistics.geometric_mean(route):.2f}**" for route in zip(*medians, strict=True)]
    print(f"| geometric mean {'| ' * (2 + len(PEERS))}{' | '.join(means)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
