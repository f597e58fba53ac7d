"""Prints the benchmark table. `python benchmarks/run.py [ROW...]`; each row runs in its own process."""

import importlib
import json
import os
import statistics
import subprocess
import sys
from typing import NamedTuple

from timing import OURS, THREADS, Traffic, duration, peak_bandwidth, peak_flops, speed_text, speeds

from hybridize._cpu.target import host_target


class Row(NamedTuple):
    title: str
    function: str
    goal: float
    options: dict | None = None
    environment: dict | None = None


AVX2 = {"HYBRIDIZE_CPU": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
LENGTHS = (17, 128, 43, 9, 96, 61, 30, 77)
ROWS = {
    "resnet50": Row("ResNet-50, batch 1", "inference.resnet50", 1.35),
    "resnet50-8": Row("ResNet-50, batch 8", "inference.resnet50", 1.35, {"batch": 8}),
    "resnet50-random": Row(
        "ResNet-50, random weights", "inference.resnet50", 1.35, {"pretrained": False}
    ),
    "resnet50-avx2": Row(
        "ResNet-50, AVX2 only", "inference.resnet50", 1.3, {"runtimes": ["OpenVINO"]}, AVX2
    ),
    "resnet50-bf16": Row("ResNet-50, bfloat16", "inference.resnet50_bfloat16", 1.0),
    "mobilenet": Row("MobileNetV2", "inference.mobilenet_v2", 1.1),
    "minilm": Row("MiniLM, 128 tokens", "inference.minilm", 1.15),
    "minilm-lengths": Row(
        "MiniLM, 8 changing lengths", "inference.minilm", 1.15, {"lengths": LENGTHS}
    ),
    "minilm-int8": Row("MiniLM, quantised ONNX file", "inference.minilm_quantized", 1.0),
    "lstm": Row("`LSTM(64, 32)` on (2, 32, 64)", "inference.lstm", 1.5),
    "decoding": Row("greedy decoding, 50 steps", "inference.greedy_decoding", 2),
    "lstm-step": Row(
        "LSTMCell encoder and decoder, training step", "training.forecaster_step", 1.5
    ),
    "resnet18-step": Row("ResNet-18, training step", "training.resnet18_step", 1.3),
    "gpt-step": Row("a GPT of 4 layers, training step", "training.gpt_step", 1.3),
    "torch-resnet50": Row("`transformers`' ResNet-50, captured", "pytorch_models.resnet50", 0.95),
    "torch-bert": Row("`transformers`' BERT, 128 tokens, captured", "pytorch_models.bert", 0.95),
    "torch-vit": Row("`transformers`' ViT-B/16, captured", "pytorch_models.vit", 0.95),
    "call": Row("`x + y if x > y else x - y`", "inference.tiny_call", 1.0),
    "cold": Row("first ResNet-50 result, cold cache", "startup.cold_start", 10),
    "cold-bert": Row("the same for BERT, captured", "startup.cold_start", 5, {"model": "bert"}),
    "cold-gpt": Row("the same for the GPT's step", "startup.cold_start", 5, {"model": "gpt-step"}),
    "warm": Row("first ResNet-50 result, new process, warm cache", "startup.warm_start", 1.0),
    "warm-file": Row("the same from a `.hz` file", "startup.warm_start", 1.0, {"saved": True}),
    "eager": Row("imperative ResNet-50", "inference.resnet50_imperative", 0.5),
    "eager-step": Row(
        "imperative ResNet-18 step", "training.resnet18_step", 0.5, {"imperative": True}
    ),
    "warm-onnx": Row(
        "first ResNet-50 result from an ONNX file, warm cache",
        "starting.from_onnx",
        1.0,
        {"model": "resnet50"},
    ),
    "warm-minilm": Row(
        "first MiniLM result, likewise", "starting.from_onnx", 1.0, {"model": "minilm"}
    ),
    "warm-piper": Row(
        "first Piper result, likewise", "starting.from_onnx", 1.0, {"model": "piper"}
    ),
    "first-token": Row("first SmolLM2 token, new process, warm cache", "starting.first_token", 2.0),
    "import": Row("`import hybridize`", "startup.import_time", 1 / 3),
}
TEXT_TASKS = {
    "write": ("a token after 4", {"length": 4}),
    "write-late": ("a token after 1,024", {"length": 1024}),
    "read": ("a token of a prompt of 512", {"length": 512, "is_reading": True}),
}
ROWS |= {
    f"{task}-{weights or 'float32'}": Row(
        f"SmolLM2, {weights or 'float32'}, {title}",
        "text.smollm2",
        1.1,
        {"weights": weights} | more,
    )
    for weights in (None, "float16", "int8", "int4")
    for task, (title, more) in TEXT_TASKS.items()
}


def measure(row):
    module, function = row.function.split(".")
    times, work = getattr(importlib.import_module(module), function)(**row.options or {})
    print(json.dumps([times, work, peak_bandwidth() if isinstance(work, Traffic) else None]))


def report(name, row, peak):
    command = [sys.executable, __file__, "--measure", name]
    done = subprocess.run(command, env=os.environ | (row.environment or {}), stdout=subprocess.PIPE)
    if done.returncode:
        return f"| {row.title} | could not run | | | | |"
    times, work, bandwidth = json.loads(done.stdout.splitlines()[-1])
    at_peak = work / (bandwidth or peak)
    ours, medians = times.pop(OURS), {peer: statistics.median(t) for peer, t in times.items()}
    cells = [
        row.title,
        duration(statistics.median(ours)),
        ", ".join(f"{peer} {duration(seconds)}" for peer, seconds in medians.items()),
        speed_text(speeds(ours, times.values())),
        f"{row.goal:.3g}",
        f"{at_peak / statistics.median(ours):.0%}" if at_peak else "",
    ]
    return f"| {' | '.join(cells)} |"


def main(names):
    if names[:1] == ["--measure"]:
        return measure(ROWS[names[1]])
    if unknown := set(names) - set(ROWS):
        raise SystemExit(f"No row is named {', '.join(unknown)}. Choose from: {', '.join(ROWS)}.")
    peak = peak_flops()  # here, where no peer's threads are spinning
    print(f"{host_target().name}, {THREADS} threads, peak {peak / 1e9:.0f} GFLOP/s\n")
    print("| work | hybridize | peers | speed against the fastest | goal | share of peak |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in names or ROWS:
        print(report(name, ROWS[name], peak), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
