"""`torch.compile(model, backend="hybridize")`, which PyTorch finds by an entry point."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx._lazy_graph_module import _LazyGraphModule

from hybridize._capture.static_function import StaticFunction


def compile_graph(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
    """The graph's code is captured like any other PyTorch function."""
    _LazyGraphModule.force_recompile(module)  # or its forward would only write the real one
    static = StaticFunction(module.forward)
    # Dynamo passes the weights as arguments. Known by their identity, they are packed only once.
    placeholders = module.graph.find_nodes(op="placeholder")
    for name, node in zip(static.names, placeholders, strict=True):
        if node.meta.get("tensor_dict", {}).get("_dynamo_static_input_type"):
            static.policy.steady_arguments.add(("argument", name))
    return static
