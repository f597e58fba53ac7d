"""`hybridize serve`."""

from __future__ import annotations

from typing import Annotated

import typer

from hybridize._cli.options import Device
from hybridize._errors import UnsupportedError
from hybridize._ops import devices

_PACKAGES = ("starlette", "uvicorn", "prometheus_client", "python_multipart")
Repeated = list[str] | None


def serve(
    models: Annotated[
        list[str],
        typer.Argument(
            help="Files, folders, .mar archives, zoo names or module:object.",
            metavar="[NAME=]MODEL...",
        ),
    ],
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    params: Annotated[
        Repeated, typer.Option("--params", help="The weights, if not beside the model.")
    ] = None,
    inputs: Annotated[
        Repeated, typer.Option("--input", help="An input's shape, as data:Nx3x224x224[:float32].")
    ] = None,
    outputs: Annotated[
        Repeated, typer.Option("--output", help="An inner value to return instead.")
    ] = None,
    entries: Annotated[
        Repeated, typer.Option("--entry", help="Serve this entry point alone.")
    ] = None,
    weights: Annotated[
        Repeated,
        typer.Option("--weights", help="Keep large weights as bfloat16, float16, int8 or int4."),
    ] = None,
    device: Device = "cpu",
    max_batch: Annotated[int, typer.Option(min=1, help="Rows in a batch; 1 for no batching.")] = 8,
    max_wait_ms: Annotated[
        float, typer.Option(min=0, max=60_000, help="How long a batch may wait for more requests.")
    ] = 2.0,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests in hand for each model.")] = 256,
    timeout: Annotated[
        float, typer.Option(min=0.001, max=86_400, help="A request's deadline, in seconds.")
    ] = 30.0,
    max_body_mb: Annotated[int, typer.Option(min=1, help="The largest body or reply.")] = 64,
    max_memory_mb: Annotated[int, typer.Option(min=1, help="What one run may need.")] = 1024,
    max_pixels: Annotated[int, typer.Option(min=1, help="The largest image.")] = 40_000_000,
    access_log: Annotated[bool, typer.Option(help="Log each request.")] = True,
) -> None:
    """Serve models over HTTP.

    --params, --input, --output, --entry and --weights apply to every model, or to one as
    NAME=VALUE.
    If HYBRIDIZE_SERVE_TOKEN is set, clients must send it as a bearer token.
    """
    try:
        from hybridize._serve import catalog, server
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _PACKAGES:
            raise
        raise UnsupportedError(
            "Serving needs more packages: pip install 'hybridize[serve]'."
        ) from None
    from hybridize._cli.frameworks import find_object
    from hybridize._serve.limits import MIB, Limits

    options = (params or (), inputs or (), outputs or (), entries or (), weights or ())
    origins = catalog.origins(models, find_object, *options)
    limits = Limits(
        batch=max_batch,
        wait=max_wait_ms / 1000,
        queue=max_queue,
        timeout=timeout,
        body=max_body_mb * MIB,
        memory=max_memory_mb * MIB,
        pixels=max_pixels,
        device=devices.available(device),
    )
    server.serve(origins, host, port, limits, access_log)
