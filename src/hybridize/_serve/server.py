"""The server process: load, listen, watch the files, and drain on a signal."""

from __future__ import annotations

import logging
import math
import os
import signal
import socket
import threading
import warnings
from collections.abc import Sequence

import uvicorn
from PIL import Image

from hybridize._errors import ArgumentError
from hybridize._serve.app import Application
from hybridize._serve.catalog import Catalog, Origin
from hybridize._serve.endpoints import log
from hybridize._serve.limits import Limits

TOKEN = "HYBRIDIZE_SERVE_TOKEN"


def _token() -> str | None:
    token = os.environ.get(TOKEN)
    if token is not None and not token.strip():
        raise ArgumentError(f"{TOKEN} is empty. Set it to a secret, or unset it to need none.")
    return token and token.strip()


def _bound(host: str, port: int) -> socket.socket:
    """A socket that is not listening yet, so a taken port is found before the models load."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # asyncio turns off Nagle's delay only where the protocol is spelled out.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise ArgumentError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    return listener


def _start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    levels = {log.name: "INFO", "uvicorn.access": "INFO", "uvicorn.error": "WARNING"}
    for name, level in levels.items():
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)


def serve(
    origins: Sequence[Origin], host: str, port: int, limits: Limits, log_access: bool
) -> None:
    """Run until SIGTERM or SIGINT, and then until the requests in hand are answered."""
    token, stop = _token(), threading.Event()
    _start_logging()
    # Pillow then refuses a large image by its header, and a large resize before making it.
    Image.MAX_IMAGE_PIXELS = limits.pixels
    warnings.simplefilter("error", Image.DecompressionBombWarning)
    with _bound(host, port) as listener:
        catalog = Catalog(origins, limits)
        application = Application(catalog, limits, token)
        config = uvicorn.Config(
            application.asgi,
            log_config=None,
            access_log=log_access,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_keep_alive=75,  # longer than load balancers usually keep an idle connection
            timeout_graceful_shutdown=math.ceil(limits.timeout) + 1,
        )
        server = uvicorn.Server(config)
        # uvicorn raises the signal again once it has drained, and that must not kill the process.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        watching = (stop, application.metrics.count_reload)
        watcher = threading.Thread(target=catalog.watch, args=watching)
        listener.listen(config.backlog)
        address = f"[{host}]" if ":" in host else host
        names = ", ".join(catalog.names())
        log.info("Serving %s at http://%s:%d", names, address, listener.getsockname()[1])
        watcher.start()
        try:
            server.run([listener])
        finally:
            stop.set()
            watcher.join()
    log.info("Stopped.")
