"""The protobuf programs of Paddle 1 and 2."""

from __future__ import annotations

from typing import Any

from hybridize._formats.operators.table import parsing
from hybridize._formats.paddle.pdmodel_names import Described, Variables, translate
from hybridize._formats.paddle.program import (
    DTYPES,
    MAX_NESTING,
    Declaration,
    PaddleOp,
    PaddleProgram,
)
from hybridize._formats.paddle.protobuf import Message
from hybridize._formats.untrusted_files import format_error, read_bytes

_TENSOR = 7
_NEWEST = 3_999_999
# For each type of attribute, the field that holds it.
_NUMBER = {0: 3, 1: 4, 8: 12, 9: 13, 15: 19}
_NUMBERS = {3: 6, 4: 7, 7: 11, 10: 14, 11: 15, 12: 16}


def declaration(description: Message) -> Declaration:
    code = description.number(1)
    shape = tuple(description.numbers(2))
    if code not in DTYPES or not all(isinstance(size, int) for size in shape):
        raise ValueError(f"a tensor has the unsupported dtype {code} or the shape {shape[:8]}")
    return Declaration(DTYPES[code], shape)


def _scalar(message: Message) -> Any:
    return message.number({1: 2, 2: 3, 3: 4}[message.number(1)])


def _attribute(message: Message) -> Any:
    kind = message.number(2)
    if kind in _NUMBER:
        return message.number(_NUMBER[kind])
    if kind in _NUMBERS:
        return message.numbers(_NUMBERS[kind])
    return {
        2: lambda: message.text(5),
        5: lambda: message.texts(8),
        6: lambda: bool(message.number(10)),
        13: lambda: Variables(message.texts(17)),
        14: lambda: Variables(message.texts(18)),
        16: lambda: _scalar(message.message(20)),
        17: lambda: [_scalar(item) for item in message.messages(21)],
    }[kind]()


def _describe(op: Message) -> Described:
    inputs, outputs = ({s.text(1): s.texts(2) for s in op.messages(field)} for field in (1, 2))
    named = ((attribute.text(1), attribute) for attribute in op.messages(4))
    attributes = {name: _attribute(a) for name, a in named if not name.startswith("op_")}
    return Described(op.text(3), {k: v for k, v in inputs.items() if v}, outputs, attributes)


def _operations(unread: dict[int, list[Described]], index: int, depth: int) -> list[PaddleOp]:
    if depth > MAX_NESTING or index not in unread:
        raise ValueError(f"block {index} is missing, used twice, or nested too deeply")
    found = []
    for op in unread.pop(index):
        if op.type in ("while", "conditional_block", "conditional_block_infer"):
            block = _operations(unread, op.attributes["sub_block"], depth + 1)
            name = f"block_{op.attributes['sub_block']}"
            if op.type == "while":
                found.append(PaddleOp("while", name, [], [*op.inputs["Condition"]], blocks=[block]))
                continue
            found.append(PaddleOp("if", name, [], [*op.inputs["Cond"]], blocks=[block, []]))
            if not op.attributes.get("is_scalar_condition"):
                found[-1].unsupported.append("conditional_block(is_scalar_condition=False)")
        elif op.type == "select_input":
            (output,) = op.outputs["Out"]
            found.append(
                PaddleOp("select", output, [output], [*op.inputs["X"], *op.inputs["Mask"]])
            )
        elif op.type not in ("feed", "fetch"):
            found.append(translate(op))
    return found


def _ports(ops: list[Described], type: str) -> list[str]:
    ports = sorted((op for op in ops if op.type == type), key=lambda op: op.attributes["col"])
    return [(op.outputs["Out"] if type == "feed" else op.inputs["X"])[0] for op in ports]


def read_pdmodel(path: Any) -> PaddleProgram:
    data = read_bytes(path)
    program = PaddleProgram()
    with parsing(path, "a Paddle program"):
        root = Message(memoryview(data))
        if (version := root.message(4).number(1)) > _NEWEST:
            raise format_error(path, f"it is of a newer version of Paddle ({version}) than 3.")
        blocks = root.messages(1)
        tensors = {}
        if not blocks:
            raise ValueError("it has no blocks")
        for variable in (variable for block in blocks for variable in block.messages(3)):
            if variable.message(2).number(1) == _TENSOR:
                name = variable.text(1)
                tensors[name] = variable.message(2).message(3).message(1)
                if variable.number(3):
                    program.parameters[name] = declaration(tensors[name])
        ops = {i: [_describe(op) for op in block.messages(4)] for i, block in enumerate(blocks)}
        program.inputs = {name: declaration(tensors[name]) for name in _ports(ops[0], "feed")}
        program.outputs = [(name, name) for name in _ports(ops[0], "fetch")]
        program.single = {name for name, tensor in tensors.items() if tensor.numbers(2) == [1]}
        program.operations = _operations(ops, 0, 0)
    program.aliases = {name: name for op in program.operations for name in op.writes()}
    return program
