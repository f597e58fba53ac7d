"""Runs a symbol's nodes on tensors, control flow included."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hybridize._formats.mxnet.ops import OPERATORS, control_flow
from hybridize._formats.mxnet.symbol import Reference, SymbolGraph, SymbolNode
from hybridize._formats.operators.table import running
from hybridize._formats.operators.values import integers
from hybridize._ops import Tensor

# The attributes of each control-flow operator, besides the counts that all of them have.
_CONTROL = {
    "_foreach": ("num_out_data", "in_data_locs", "in_state_locs", "remain_locs"),
    "_cond": ("cond_input_locs", "then_input_locs", "else_input_locs"),
    "_while_loop": (
        "num_out_data",
        "max_iterations",
        "cond_input_locs",
        "func_input_locs",
        "func_var_locs",
    ),
}


def unsupported(node: SymbolNode) -> Iterator[str]:
    if node.op in _CONTROL:
        known = {"num_args", "num_outputs", *_CONTROL[node.op]}
    elif node.op in OPERATORS:
        known = {*OPERATORS[node.op].attributes, *OPERATORS[node.op].ignored}
    else:
        yield from [] if node.is_variable else [node.op]
        return
    yield from (f"{node.op}({name})" for name in node.attributes if name not in known)


def label(node: SymbolNode) -> str:
    """The name that users of hybridize know this operation by."""
    attributes = node.attributes
    if node.op in _CONTROL:
        return node.op[1:]
    if node.op in ("Activation", "LeakyReLU"):
        kind = str(attributes.get("act_type", "leaky"))
        return {"leaky": "leaky_relu", "softrelu": "softplus"}.get(kind, kind)
    if OPERATORS[node.op].label == "pool2d":
        whole = "adaptive_" if attributes.get("global_pool") else ""
        return f"{whole}{attributes.get('pool_type', 'max')}_pool2d"
    return str(attributes.get("mode")) if node.op == "RNN" else OPERATORS[node.op].label


@dataclass
class SymbolInterpreter:
    path: Any
    training: bool

    def run(
        self, symbol: SymbolGraph, variables: Mapping[int, Tensor], heads: Sequence[Reference]
    ) -> list[Tensor]:
        results: dict[int, Sequence[Tensor]] = {index: [x] for index, x in variables.items()}

        def read(references: Sequence[Reference]) -> list[Tensor]:
            for index, output in references:
                if output >= len(results[index]):
                    raise IndexError(f"{symbol.nodes[index].name} has no output {output}")
            return [results[index][output] for index, output in references]

        for index in symbol.needed(heads):
            node = symbol.nodes[index]
            if not node.is_variable:
                with running(self.path, label(node), node.name):
                    found = self._apply(node, read(node.inputs))
                results[index] = [found] if isinstance(found, Tensor) else found
        with running(self.path, "output", "heads"):
            return read(heads)

    def _apply(self, node: SymbolNode, inputs: list[Tensor]) -> Any:
        if node.op in _CONTROL:
            return getattr(self, node.op)(node, inputs)
        operator = OPERATORS[node.op]
        attributes = {k: v for k, v in node.attributes.items() if k not in operator.ignored}
        if operator.trains:
            attributes["training"] = self.training
        return operator.function(*inputs, **attributes)

    def _call(self, symbol: SymbolGraph, arguments: Sequence[Tensor]) -> list[Tensor]:
        places = [index for index, node in enumerate(symbol.nodes) if node.is_variable]
        return self.run(symbol, dict(zip(places, arguments, strict=True)), symbol.heads)

    def _call_with(self, node: SymbolNode, position: int, role: str, inputs: list[Tensor]) -> Any:
        places = integers(node.attributes[f"{role}_input_locs"])
        return self._call(node.subgraphs[position], [inputs[place] for place in places])

    def _cond(self, node: SymbolNode, inputs: list[Tensor]) -> list[Tensor]:
        return control_flow.cond(
            self._call_with(node, 0, "cond", inputs)[0],
            lambda: self._call_with(node, 1, "then", inputs),
            lambda: self._call_with(node, 2, "else", inputs),
        )

    def _foreach(self, node: SymbolNode, inputs: list[Tensor]) -> list[Tensor]:
        data, states, rest = (integers(node.attributes[key]) for key in _CONTROL[node.op][1:])
        fixed = len(data) + len(states)
        count = node.attributes["num_out_data"]

        def body(rows: list[Tensor], state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            placed = dict(zip(data + states + rest, [*rows, *state, *inputs[fixed:]], strict=True))
            results = self._call(node.subgraphs[0], [placed[i] for i in range(len(placed))])
            return results[:count], results[count:]

        outputs, last = control_flow.foreach(body, inputs[: len(data)], inputs[len(data) : fixed])
        return outputs + last

    def _while_loop(self, node: SymbolNode, inputs: list[Tensor]) -> list[Tensor]:
        taken = integers(node.attributes["func_input_locs"])
        count = node.attributes["num_out_data"]
        places = [taken[place] for place in integers(node.attributes["func_var_locs"])]

        def call(position: int, role: str, state: list[Tensor]) -> Any:
            current = dict(enumerate(inputs)) | dict(zip(places, state, strict=True))
            return self._call_with(node, position, role, list(current.values()))

        def body(state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            results = call(1, "func", state)
            return results[:count], results[count:]

        outputs, last = control_flow.while_loop(
            lambda state: call(0, "cond", state)[0],
            body,
            [inputs[place] for place in places],
            node.attributes["max_iterations"],
        )
        return outputs + last
