"""The host of a generator's graph, which hands each item to the caller's callback."""

from __future__ import annotations

from hybridize._c_library.layout import DATA, KIND, OWNER, SHAPE, TENSOR, kind_of
from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._cpu.driver import GraphCode
from hybridize._cpu.runtime import abi, heap
from hybridize._ir import Node, TensorType
from hybridize._ops.yielding import Yield, item_types

# The words before a graph's context, counted back from it.
CALLBACK, USER, IS_CLOSED = range(-3, 0)
WORDS = 3


def host(code: GraphCode) -> Builder:
    """`i64 host(site, context)`. Any other site is a poll, a print or a check, and needs nothing."""
    b = Builder(["i64", "ptr"], "i64")
    asked, context = b.parameters
    for index, site in enumerate(code.sites):
        if isinstance(site.step, Node) and isinstance(site.step.op, Yield):
            with b.when(asked.eq(index)):
                _answer(b, site.step, context)
    b.finish(1)
    return b


def _answer(b: Builder, node: Node, context: Val) -> None:
    with b.when(b.load(context.at(IS_CLOSED)).ne(0)):
        b.finish(0)
    types, message = item_types(node), b.load(context.at(abi.MESSAGE), "ptr")
    item, rest = b.stack("i64", len(types) * TENSOR + 2), message
    for index, type in enumerate(types):
        _lend(b, type, rest, item.at(index * TENSOR))
        rest = rest.at(1 + type.rank)
    callback, user = (b.load(context.at(word), "ptr") for word in (CALLBACK, USER))
    is_closed = b.call(callback, "i32", user, item).ne(0)
    b.store(is_closed.to("i64", "zext"), context.at(IS_CLOSED))
    flag = _block(b, context, 1)
    b.store(is_closed, flag.at(heap.HEADER, "i8"))
    if node.op_as(Yield).draws:  # a C caller cannot draw, so the state goes back as it came
        state = _block(b, context, 16)
        b.call("memcpy", "ptr", state.at(heap.HEADER, "i8"), b.load(rest, "ptr"), 16)
        b.store(state, message.at(1))
        b.store(2, message.at(2))
    b.store(flag, message)


def _lend(b: Builder, type: TensorType, words: Val, tensor: Val) -> None:
    b.store(b.load(words), tensor.at(DATA))
    b.store(kind_of(type), tensor.at(KIND))
    for axis in range(type.rank):
        b.store(b.load(words.at(1 + axis)), tensor.at(SHAPE + axis))
    b.store(0, tensor.at(OWNER))


def _block(b: Builder, context: Val, size: int) -> Val:
    block = b.call("hz_allocate", "ptr", context, size)
    with b.when(block.eq(0)):
        b.finish(0)
    return block
