"""The `hybridize` command."""

from __future__ import annotations

import io
import os
import sys
import warnings

import typer

from hybridize._cli.commands import bench, build, convert, demo, inspect, run
from hybridize._cli.serve import serve
from hybridize._errors import HybridizeError
from hybridize._printable import printable_lines

app = typer.Typer(
    help="Run, inspect, convert and serve models as fused native graphs.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _command in (demo, run, inspect, bench, convert, build, serve):
    app.command()(_command)


def _show_warning(message: Warning | str, *where: object) -> None:
    print(printable_lines(f"warning: {message}"), file=sys.stderr)


def main() -> None:
    """A mistake of the user's ends in one message, without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the locale's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning  # type: ignore[assignment]
            app(prog_name="hybridize")
    except Exception as error:
        # A model's own assertions are builtin exceptions, with a note of where they were raised.
        notes = getattr(error, "__notes__", [])
        if not (notes or isinstance(error, HybridizeError | OSError)):
            raise
        location = getattr(error, "location", None)
        # The innermost line outside hybridize is typer's or the launcher's, not the user's.
        if location and (os.sep + "site-packages" in location.file or location.file == sys.argv[0]):
            error.location = None  # type: ignore[attr-defined]
        message = f"error: {str(error) or type(error).__name__}"
        sys.exit(printable_lines("\n".join([message, *notes])))
