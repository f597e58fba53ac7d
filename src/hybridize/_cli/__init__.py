"""The `hybridize` command."""

from __future__ import annotations

import os
import sys

import typer

from hybridize._cli import commands
from hybridize._cli.serve import serve
from hybridize._errors import HybridizeError

app = typer.Typer(
    help="Run, inspect, convert and serve models as fused native graphs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in ("demo", "run", "inspect", "bench", "convert", "build"):
    app.command()(getattr(commands, _name))
app.command()(serve)


def main() -> None:
    """A mistake of the user's ends in one message, without a traceback."""
    try:
        app(prog_name="hybridize")
    except Exception as error:
        # A model's own assertions are builtin exceptions, with a note of where they were raised.
        notes = getattr(error, "__notes__", [])
        if not (notes or isinstance(error, HybridizeError | OSError)):
            raise
        from hybridize._cli.results import printable

        location = getattr(error, "location", None)
        if location and (os.sep + "site-packages" in location.file or location.file == sys.argv[0]):
            error.location = None  # type: ignore[attr-defined]
        sys.exit(printable("\n".join([f"error: {str(error) or type(error).__name__}", *notes])))
