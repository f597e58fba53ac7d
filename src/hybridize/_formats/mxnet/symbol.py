"""`-symbol.json`, of any age, as a checked graph."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hybridize._formats.operators.table import parsing
from hybridize._formats.untrusted_files import format_error, read_json

# A node's position, and which of its outputs.
Reference = tuple[int, int]
MAX_NESTING = 32
_NEWEST = 20099
_WORDS = {"None": None, "True": True, "true": True, "False": False, "false": False}
# These tune training or a device. Before 0.9 they had no underscores to mark them.
_HINTS = ("workspace", "ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage")
# Only training reads the second input of these, which is the label.
_LOSSES = ("Softmax", "SoftmaxOutput", "SVMOutput")


@dataclass
class SymbolNode:
    op: str
    name: str
    inputs: list[Reference] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)
    subgraphs: list[SymbolGraph] = field(default_factory=list)

    @property
    def is_variable(self) -> bool:
        return self.op == "null"

    @property
    def is_loss(self) -> bool:
        return self.op in _LOSSES or self.op.endswith("RegressionOutput")


@dataclass
class SymbolGraph:
    nodes: list[SymbolNode]
    heads: list[Reference]
    # The nodes that the loss layers took for their labels, which only training reads.
    labels: list[int] = field(default_factory=list)

    def needed(self, heads: Sequence[Reference]) -> list[int]:
        """The positions of the nodes that these values depend on."""
        wanted = {index for index, _ in heads}
        for index in reversed(range(len(self.nodes))):
            if index in wanted:
                wanted.update(source for source, _ in self.nodes[index].inputs)
        return sorted(wanted)

    def walk(self, heads: Sequence[Reference]) -> Iterator[SymbolNode]:
        for node in (self.nodes[index] for index in self.needed(heads)):
            yield node
            for subgraph in node.subgraphs:
                yield from subgraph.walk(subgraph.heads)


def parse_value(text: str) -> Any:
    """An attribute, which files hold as text: a number, a word, or a flat tuple of those."""
    text = text.strip()
    if text.startswith(("(", "[")) and text.endswith((")", "]")):
        return tuple(_parse_item(item.strip()) for item in text[1:-1].split(",") if item.strip())
    return _parse_item(text)


def _parse_item(text: str) -> Any:
    if re.fullmatch(r"[-+]?\d{1,19}L?", text):
        return int(text.rstrip("L"))
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text, text)


def _attributes(entry: Any) -> dict[str, Any]:
    merged = {**entry.get("param", {}), **entry.get("attr", {}), **entry.get("attrs", {})}
    if entry["op"] == "null":
        return {k: parse_value(v) for k, v in merged.items() if k in ("__shape__", "__dtype__")}
    if "param" in entry:  # in these files, `attr` holds only the user's own notes
        merged = entry["param"]
    return {
        key: parse_value(value)
        for key, value in merged.items()
        if not (key.startswith(("__", "cudnn_")) or key.endswith(_HINTS))
    }


def _references(entries: Any, places: list[int]) -> list[Reference]:
    found = [(entry[0], entry[1]) for entry in entries]
    for index, output in found:
        if not (type(index) is type(output) is int and 0 <= index < len(places) and output >= 0):
            raise ValueError(f"[{index}, {output}] refers to no earlier node")
    return [(places[index], output) for index, output in found]


def _parse_graph(data: Any, depth: int) -> SymbolGraph:
    if depth > MAX_NESTING:
        raise ValueError(f"its subgraphs are nested more than {MAX_NESTING} deep")
    nodes: list[SymbolNode] = []
    places: list[int] = []
    labels: list[int] = []
    for entry in data["nodes"]:
        node = SymbolNode(entry["op"], entry["name"], _references(entry["inputs"], places))
        if not isinstance(node.op, str) or not isinstance(node.name, str):
            raise TypeError("a node's name or operator is not text")
        node.attributes = _attributes(entry)
        node.subgraphs = [_parse_graph(graph, depth + 1) for graph in entry.get("subgraphs", [])]
        if node.is_loss:
            labels += [index for index, _ in node.inputs[1:]]
            del node.inputs[1:]
        if node.op in ("BatchNorm", "BatchNorm_v1", "CuDNNBatchNorm") and len(node.inputs) == 3:
            node.inputs += [(len(nodes), 0), (len(nodes) + 1, 0)]
            nodes += [SymbolNode("null", f"{node.name}_moving_{name}") for name in ("mean", "var")]
        places.append(len(nodes))
        nodes.append(node)
    if not data["heads"]:
        raise ValueError("it has no outputs")
    return SymbolGraph(nodes, _references(data["heads"], places), labels)


def read_symbol(path: Any) -> SymbolGraph:
    return parse_symbol(read_json(path), path)


def parse_symbol(data: Any, path: Any) -> SymbolGraph:
    with parsing(path, "an MXNet symbol file"):
        version = data.get("attrs", {}).get("mxnet_version", ["int", 800])[1]
        if version > _NEWEST:
            raise format_error(path, f"it is of a newer version of MXNet ({version}) than 2.0.")
        return _parse_graph(data, 0)
