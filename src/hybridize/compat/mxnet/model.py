"""Checkpoints of the Module API."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import publish
from hybridize.compat.mxnet import ndarray as nd
from hybridize.compat.mxnet import symbol


def save_checkpoint(
    prefix: Any, epoch: int, symbol: symbol.Symbol | None, arg_params: Any, aux_params: Any
) -> None:
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json")
    parts = {"arg": arg_params, "aux": aux_params}
    saved = {f"{kind}:{name}": x for kind, part in parts.items() for name, x in part.items()}
    nd.save(f"{prefix}-{epoch:04d}.params", saved)


def load_checkpoint(
    prefix: Any, epoch: int
) -> tuple[symbol.Symbol, dict[str, Any], dict[str, Any]]:
    """The symbol, its weights and its running statistics."""
    graph = symbol.load(f"{prefix}-symbol.json")
    saved = dict(graph._weights(f"{prefix}-{epoch:04d}.params"))
    weights = {k.removeprefix("arg:"): x for k, x in saved.items() if not k.startswith("aux:")}
    return graph, weights, {k[4:]: x for k, x in saved.items() if k.startswith("aux:")}


__getattr__, __dir__ = publish(globals())
