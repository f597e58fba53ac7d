"""A graph as the JSON that MXNet 1.9 reads."""

from __future__ import annotations

import json
from typing import Any

from hybridize._formats.mxnet.ops import OPERATORS
from hybridize._formats.mxnet.symbol import SymbolGraph, SymbolNode


def _text(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_text, value))}{',' * (len(value) == 1)})"
    return str(value)


def _is_counted(op: str) -> bool:
    """Whether MXNet needs to be told the number of inputs."""
    if op not in OPERATORS:
        return True  # control flow
    operator = OPERATORS[op]
    return "num_args" in {*operator.ignored, *operator.attributes}


def _attributes(node: SymbolNode) -> dict[str, str]:
    attributes = {key: value for key, value in node.attributes.items() if value is not None}
    if node.is_variable:
        attributes = {k: v for k, v in attributes.items() if k in ("__shape__", "__dtype__")}
    elif node.op == "slice_axis":  # its `end` has no default in MXNet
        attributes.setdefault("end", None)
    elif _is_counted(node.op):
        attributes["num_args"] = len(node.inputs) + len(node.subgraphs)
    return {key: _text(value) for key, value in attributes.items()}


def _plain(graph: SymbolGraph) -> dict[str, Any]:
    entries: list[dict[str, Any]] = []
    places: list[int] = []
    for node in graph.nodes:
        inputs = [[places[index], output, 0] for index, output in node.inputs]
        if node.is_loss:
            inputs.append([len(entries), 0, 0])
            entries.append({"op": "null", "name": f"{node.name}_label", "inputs": []})
        entry: dict[str, Any] = {"op": node.op, "name": node.name}
        entry |= {"attrs": _attributes(node), "inputs": inputs}
        if node.subgraphs:
            entry["subgraphs"] = [_plain(subgraph) for subgraph in node.subgraphs]
        places.append(len(entries))
        entries.append(entry)
    return {
        "nodes": entries,
        "arg_nodes": [index for index, entry in enumerate(entries) if entry["op"] == "null"],
        "heads": [[places[index], output, 0] for index, output in graph.heads],
    }


def symbol_json(graph: SymbolGraph) -> str:
    return json.dumps(_plain(graph) | {"attrs": {"mxnet_version": ["int", 10901]}}, indent=2)
