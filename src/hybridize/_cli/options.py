"""The arguments that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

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


def open_model(
    name: str, params: Path | None, inputs: list[str] | None, outputs: list[str] | None
) -> Any:
    from hybridize._formats.naming import open_named, parse_input

    return open_named(name, params, [parse_input(text) for text in inputs or ()], outputs or ())
