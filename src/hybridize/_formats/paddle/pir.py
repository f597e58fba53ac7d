"""The JSON programs of Paddle 3, whose values are numbered."""

from __future__ import annotations

import re
from collections import Counter
from typing import Any

from hybridize._formats.operators.table import parsing
from hybridize._formats.paddle.ops import OPERATORS
from hybridize._formats.paddle.program import (
    MAX_NESTING,
    Declaration,
    Names,
    PaddleOp,
    PaddleProgram,
)
from hybridize._formats.untrusted_files import format_error, read_json

_NEWEST = 4
_DTYPES = {"bool": "bool", "bf16": "bfloat16", "ui8": "uint8"}
_DTYPES |= {f"f{n}": f"float{n}" for n in (16, 32, 64)} | {
    f"i{n}": f"int{n}" for n in (8, 16, 32, 64)
}
_BOOKKEEPING = re.compile(r"op_\w+|place|struct_name|stop_gradient|persistable|is_test|chunk_id")
# A trailing underscore means that the first operand is overwritten, except in these.
_OVERWRITES = {"batch_norm_": None, "sync_batch_norm_": None, "rnn_": None, "assign_out_": 1}


def _attribute(tagged: Any) -> Any:
    if "VD" in tagged:
        return float(tagged["VD"])
    value = tagged.get("D")
    if tagged["#"].endswith("a_array"):
        return [_attribute(item) for item in value]
    if tagged["#"].endswith("a_scalar"):  # the dtype, then the number
        return value[1]
    return None if tagged["#"].endswith("a_dtype") and value == "Undefined(ALL_DTYPE)" else value


def _declaration(result: Any) -> Declaration:
    element, shape = result["TT"]["D"][:2]
    if not all(type(size) is int for size in shape):
        raise TypeError(f"{shape} is not a shape")
    return Declaration(_DTYPES[element["#"].removeprefix("0.t_")], tuple(shape))


class _Reader:
    def __init__(self) -> None:
        self.program = PaddleProgram()
        self.names: dict[int, Names] = {0: None}
        self.counts: Counter[str] = Counter()
        self.fetched: dict[int, tuple[str, Any]] = {}

    def define(self, number: int, name: str | None = None) -> str:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"{name} is not a name")
        self.names[number] = name = name or f"%{number}"
        return name

    def block(self, region: Any, results: list[Names], depth: int) -> list[PaddleOp]:
        """The operations of a region. What it yields is copied to `results`."""
        if depth > MAX_NESTING:
            raise ValueError(f"its regions are nested more than {MAX_NESTING} deep")
        entries = [entry for block in region["blocks"] for entry in block["ops"]]
        return [op for entry in entries for op in self.operations(entry, results, depth)]

    def operations(self, entry: Any, results: list[Names], depth: int) -> list[PaddleOp]:
        if entry["#"] == "p":
            saved = entry["OA"][0] if "OA" in entry else True
            if saved:
                name = self.define(entry["O"]["%"], entry["A"][3])
                self.program.parameters[name] = _declaration(entry["O"])
            else:
                self.names[entry["O"]["%"]] = None
            return []
        kind = entry["#"].split(".", 1)[1]
        operands = [self.names[operand["%"]] for operand in entry["I"]]
        attributes = {a["N"]: _attribute(a["AT"]) for a in entry.get("A", [])}
        if kind in ("data", "feed"):
            name = self.define(entry["O"][0]["%"], attributes["name"])
            self.program.inputs[name] = _declaration(entry["O"][0])
            return []
        if kind == "fetch":
            self.fetched[attributes["col"]] = (str(attributes["name"]), str(operands[0]))
            return []
        name = f"{kind.rstrip('_')}_{self.counts[kind.rstrip('_')]}"
        self.counts[kind.rstrip("_")] += 1
        outputs: list[Names] = [self.define(result["%"]) for result in entry["O"]]
        if outputs:
            self.program.aliases[name] = str(outputs[0])
        if kind == "yield":
            return [PaddleOp("copy", name, results, operands)]
        if kind == "if":
            arms = [self.block(region, outputs, depth + 1) for region in entry["regions"]]
            return [PaddleOp("if", name, [], operands, blocks=arms)]
        if kind == "while":
            arguments = entry["regions"][0]["blocks"][0]["args"]
            state: list[Names] = [f"%{name}", *(self.define(a["#"]) for a in arguments)]
            body = self.block(entry["regions"][0], state, depth + 1)
            return [
                PaddleOp("copy", name, state, operands),
                PaddleOp("while", name, [], state[:1], blocks=[body]),
                PaddleOp("copy", name, outputs, state[1:]),
            ]
        if entry["#"].startswith("0."):
            kind = f"builtin.{kind}"
        return _operator(kind, PaddleOp(kind.rstrip("_"), name, outputs, operands), attributes)


def _operator(kind: str, op: PaddleOp, attributes: dict[str, Any]) -> list[PaddleOp]:
    op.type = kind if kind in OPERATORS else op.type
    if op.type in OPERATORS:
        operator = OPERATORS[op.type]
        for key, value in attributes.items():
            if key in operator.parameters:
                op.attributes[key] = value
            elif key not in operator.ignored and not _BOOKKEEPING.fullmatch(key):
                op.unsupported.append(f"{kind}({key})")
    else:
        op.unsupported.append(kind)
    target = _OVERWRITES.get(kind, 0) if kind.endswith("_") else None
    if target is None:
        return [op]
    return [op, PaddleOp("copy", op.name, [op.operands[target]], op.outputs[:1])]


def read_pir(path: Any) -> PaddleProgram:
    data = read_json(path)
    reader = _Reader()
    with parsing(path, "a Paddle program"):
        header = data["base_code"]
        if header["magic"] != "pir" or header["version"] > _NEWEST:
            cause = f"it is of a newer version ({header['version']}) than PIR {_NEWEST}."
            raise format_error(path, cause)
        reader.program.operations = reader.block(data["program"]["regions"][0], [], 0)
        reader.program.outputs = [reader.fetched[column] for column in sorted(reader.fetched)]
    return reader.program
