"""The arguments that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from hybridize._formats.running.module import LoadedModel

Model = Annotated[
    str, typer.Argument(help="A model's file or folder, a zoo name, or module:object.")
]
Files = Annotated[
    list[Path] | None,
    typer.Argument(help=".npy, .npz, .json or image files.", metavar="[INPUT]..."),
]
Params = Annotated[
    Path | None, typer.Option("--params", help="The weights, if not beside the model.")
]
Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", help="An input's shape, as data:Nx3x224x224[:float32]."),
]
Outputs = Annotated[
    list[str] | None, typer.Option("--output", help="An inner value to return instead.")
]
Entry = Annotated[
    str | None, typer.Option("--entry", help="The entry point, where there are several.")
]
Weights = Annotated[
    str | None,
    typer.Option("--weights", help="Keep large weights as bfloat16, float16, int8 or int4."),
]
Device = Annotated[str, typer.Option("--device", help="cpu, cuda or cuda:N.")]


def open_model(
    name: str,
    params: Path | None,
    inputs: list[str] | None,
    outputs: list[str] | None,
    weights: str | None = None,
    device: str = "cpu",
) -> LoadedModel:
    from hybridize._cli.frameworks import find_object
    from hybridize._formats import model_names
    from hybridize._formats.load import with_weights

    specs = [model_names.parse_input(text) for text in inputs or ()]
    if model_names.names_object(name):
        model = model_names.from_object(find_object(name, params), name, specs, outputs or (), True)
    else:
        model = model_names.open_named(name, params, specs, outputs or ())
    return with_weights(model, weights).to(device=device)
