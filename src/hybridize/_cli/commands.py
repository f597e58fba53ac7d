"""The commands. Each imports what it needs when it runs, which keeps `--help` quick."""

from __future__ import annotations

import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

import hybridize as hz
from hybridize._cli.options import (
    Device,
    Entry,
    Files,
    Inputs,
    Model,
    Outputs,
    Params,
    Weights,
    open_model,
)
from hybridize._printable import printable_lines


def demo() -> None:
    """Train a small network, hybridize it, explain it, save it and load it. Needs no network."""
    from hybridize._demo import main

    main()


def run(
    model: Model,
    files: Files = None,
    params: Params = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    entry: Entry = None,
    weights: Weights = None,
    device: Device = "cpu",
    expect: Annotated[
        Path | None, typer.Option(help="Compare with the outputs recorded in this file.")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="For --expect, as a share of each output's scale.")
    ] = 1e-4,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write the outputs to a .npz file.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(help="What a text model is to answer.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the prompt, without the chat template.")
    ] = False,
    max_tokens: Annotated[
        int | None, typer.Option("--max-tokens", "--max-new-tokens", help="The longest answer.")
    ] = None,
    temperature: Annotated[float, typer.Option(help="0 picks the likeliest token.")] = 0.0,
    top_p: Annotated[float, typer.Option(help="Sample from this share of the probability.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Makes sampling repeatable.")] = None,
    stop: Annotated[list[str] | None, typer.Option(help="End the answer before this text.")] = None,
) -> None:
    """Run a model on inputs from files, or a text model on a prompt."""
    from hybridize._cli import results, text
    from hybridize._cli.inputs import arguments, is_image
    from hybridize._text.model import why_not_text
    from hybridize._text.settings import Settings

    settings = Settings(max_tokens, temperature, top_p, seed, tuple(stop or ()))
    if prompt is not None:
        if files or expect or out:
            raise typer.BadParameter("--prompt takes the place of input files, --expect and --out.")
        point = open_model(model, params, inputs, outputs, weights, device).entry_point(entry)
        return text.answer(point, prompt, settings, raw)
    if raw or settings != Settings(temperature=0, top_p=1):
        raise typer.BadParameter("The settings for text need a --prompt.")
    if out and out.suffix.lower() != ".npz":
        raise typer.BadParameter(f"--out writes a .npz file, so it cannot be named {out.name}.")
    point = open_model(model, params, inputs, outputs, weights, device).entry_point(entry)
    paths = files or []
    if point.is_generator:
        if expect or out:
            raise typer.BadParameter("--expect and --out do not take the items of a generator.")
        if not paths and not why_not_text(point):
            raise typer.BadParameter("This is a text model. Give it a --prompt.")
        return results.show_items(point, arguments(point, paths))
    has_images = bool(paths) and all(map(is_image, paths))
    calls = [[path] for path in paths] if has_images and len(point.inputs) == 1 else [paths]
    if len(calls) > 1 and (expect or out):
        raise typer.BadParameter("--expect and --out take the outputs of one image at a time.")
    for call in calls:
        tensors = point.flat(*(hz.asarray(x, device=device) for x in arguments(point, call)))
        named = {str(spec.name): t.numpy() for spec, t in zip(point.outputs, tensors, strict=True)}
        if out:
            results.write(named, out)
        verdicts = list(results.compare(named, expect, tolerance)) if expect else []
        lines = [line for _, line in verdicts] or results.describe(
            named, point.model.labels, has_images
        )
        print(printable_lines("\n".join([f"{call[0]}:", *lines] if len(calls) > 1 else lines)))
        if not all(matches for matches, _ in verdicts):
            raise typer.Exit(1)


def inspect(
    model: Model,
    files: Files = None,
    params: Params = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    entry: Entry = None,
    weights: Weights = None,
    device: Device = "cpu",
    out: Annotated[
        Path | None,
        typer.Option("--out", "-o", help="Write a .txt, .json, .dot, .svg or .html file."),
    ] = None,
) -> None:
    """Show what the compiler fused, what it did not, and why."""
    from hybridize._cli.inputs import example

    point = open_model(model, params, inputs, outputs, weights).entry_point(entry)
    report = hz.explain(point, *example(point, files), device=device)
    if out:
        report.save(out)
    print(f"{report.summary()}\nWrote {out}" if out else report)


def bench(
    model: Model,
    files: Files = None,
    params: Params = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    entry: Entry = None,
    weights: Weights = None,
    device: Device = "cpu",
    seconds: Annotated[
        float, typer.Option(min=0, help="How long to measure the latency for.")
    ] = 2.0,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="Write a .json trace that Perfetto opens.")
    ] = None,
) -> None:
    """Measure a model's latency, and its time by kernel."""
    from hybridize._cli.inputs import example
    from hybridize._inspect.subjects import whole_call

    point = open_model(model, params, inputs, outputs, weights, device).entry_point(entry)
    arrays = [hz.asarray(array, device=device) for array in example(point, files)]
    call = whole_call(point, arrays, {}) if point.is_generator else lambda: point.flat(*arrays)
    wait = hz.cuda.synchronize if hz.device(device) != "cpu" else lambda: None
    call()
    wait()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        wait()
        times.append(1e3 * (time.perf_counter() - start))
    print(
        f"inputs {', '.join(str(array.shape) for array in arrays)}; {hz.get_num_threads()} threads"
    )
    print(
        f"latency: median {statistics.median(times):.3f} ms, best {min(times):.3f} ms, "
        f"worst {max(times):.3f} ms, of {len(times)} calls\n"
    )
    profile = hz.profile(point, *arrays, repeat=min(len(times), 10))
    print(profile.table())
    if out:
        profile.save(out)


def convert(
    model: Model,
    out: Annotated[Path, typer.Argument(help="A .hz or .onnx file.")],
    params: Params = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    entry: Entry = None,
    weights: Weights = None,
) -> None:
    """Convert a model to .hz or ONNX.

    MODEL may also be a language model of transformers: its name on the hub, or its folder.
    """
    from hybridize._cli import text
    from hybridize._formats.load import with_weights

    if params or inputs or outputs or not text.names_language_model(model):
        loaded = open_model(model, params, inputs, outputs, weights)
    elif out.suffix.lower() != ".hz":
        raise typer.BadParameter(f"A text model is a .hz file, so it cannot be named {out.name}.")
    else:
        loaded = with_weights(text.from_transformers(model), weights)
    hz.save(loaded.entry_point(entry) if entry else loaded, out)
    print(f"Wrote {out}")


def build(
    model: Model,
    out: Annotated[Path, typer.Option("--out", "-o", help="The folder to write to.")],
    params: Params = None,
    inputs: Inputs = None,
    outputs: Outputs = None,
    entry: Entry = None,
    weights: Weights = None,
    cpu: Annotated[
        str | None, typer.Option(help="avx512, avx2, neon or generic; else this CPU.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The prefix of files and functions.")] = None,
) -> None:
    """Build a shared library, its C header and its weights."""
    from hybridize._c_library import build_library
    from hybridize._formats.model_names import default_name
    from hybridize._formats.save import as_model

    loaded = open_model(model, params, inputs, outputs, weights)
    record = as_model(loaded.entry_point(entry) if entry else loaded)
    for path in build_library(record, out, name or default_name(model), cpu):
        print(f"Wrote {path}")
