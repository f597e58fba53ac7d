"""Control flow on symbols, and the `_contrib_` operators. Given arrays, they compute."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from hybridize._errors import ArgumentError
from hybridize._formats.mxnet.symbol import SymbolGraph, SymbolNode
from hybridize._trees import leaves, replaced
from hybridize.compat._common import listed, publish
from hybridize.compat.mxnet import _operators
from hybridize.compat.mxnet.name import _next_name
from hybridize.compat.mxnet.ndarray import contrib as on_arrays
from hybridize.compat.mxnet.ndarray.contrib import isfinite, isinf, isnan  # noqa: F401
from hybridize.compat.mxnet.symbol import _vertices
from hybridize.compat.mxnet.symbol._symbol import Symbol, function_for, has_symbols, joined, var
from hybridize.compat.mxnet.symbol._vertices import Head, Vertex


def _flat(tree: Any) -> list[Symbol]:
    return [part for symbol in leaves(tree, Symbol) for part in symbol._parts()]


def _regrouped(tree: Any, parts: Sequence[Symbol]) -> Any:
    """`tree` with these in place of its symbols' outputs."""
    heads = (part._heads[0] for part in parts)
    return replaced(tree, Symbol, lambda old: Symbol([next(heads) for _ in old._heads]))


def _stand_in() -> Symbol:
    return var(f"inner{next(_vertices.serials)}")


def _stand_ins(tree: Any) -> Any:
    return _regrouped(tree, [_stand_in() for _ in _flat(tree)])


class _Region:
    """Cuts the bodies of one operator out of the symbols that were made before it."""

    def __init__(self, op: str, name: str | None) -> None:
        self.node = SymbolNode(op, _next_name(name, op[1:]))
        self.oldest = next(_vertices.serials)
        self.inputs: list[Symbol] = []
        self.inner: dict[Any, Head] = {}
        self.places: dict[str, int] = {}  # of each inner variable among the inputs

    def give(self, outer: Any) -> Any:
        """Variables for the body, in the structure of `outer`, whose symbols become inputs."""
        inner = _stand_ins(outer)
        for variable, value in zip(_flat(inner), _flat(outer), strict=True):
            self.places[variable._heads[0][0].node.name] = len(self.inputs)
            self.inputs.append(value)
        return inner

    def _inside(self, head: Head) -> Head:
        node = head[0].node
        if node.is_variable and node.name in self.places:
            return head
        key = node.name if node.is_variable else head
        if key not in self.inner:
            self.inner[key] = self.give(Symbol([head]))._heads[0]
        return self.inner[key]

    def add_body(self, results: Any, needs: Any = ()) -> list[int]:
        """For each variable of the new subgraph, its place among the operator's inputs."""
        heads = _vertices.rebuilt([x._heads[0] for x in _flat(results)], self._inside, self.oldest)
        copy = SymbolNode("identity", f"{self.node.name}_result")  # MXNet needs distinct results
        heads = [(Vertex(copy, [head]), 0) for head in heads]
        whole = _vertices.graph_of([*heads, *(x._heads[0] for x in _flat(needs))])
        self.node.subgraphs.append(SymbolGraph(whole.nodes, whole.heads[: len(heads)]))
        return [self.places[node.name] for node in whole.nodes if node.is_variable]

    def finish(self, results: Any, **attributes: Any) -> Any:
        self.node.attributes = {"num_outputs": len(_flat(results)), **attributes}
        return _regrouped(results, joined(self.node, self.inputs)._parts())


def _require_alike(what: str, first: Any, second: Any) -> None:
    counts = len(_flat(first)), len(_flat(second))
    if counts[0] != counts[1]:
        raise ArgumentError(f"{what} must be as many, but there are {counts[0]} and {counts[1]}.")


def foreach(body: Any, data: Any, init_states: Any, name: Any = None) -> tuple[Any, Any]:
    if not has_symbols([data]):
        return on_arrays.foreach(body, data, init_states)
    region = _Region("_foreach", name)
    rows, states = region.give(data), region.give(init_states)
    outputs, new = body(rows, states)
    _require_alike("The states before and after a step", states, new)
    order = region.add_body((outputs, new), (rows, states))
    places = [order.index(place) for place in range(len(order))]
    first, second = len(_flat(rows)), len(_flat((rows, states)))
    return region.finish(
        (outputs, new),
        num_out_data=len(_flat(outputs)),
        in_data_locs=places[:first],
        in_state_locs=places[first:second],
        remain_locs=places[second:],
    )


def while_loop(
    cond: Any, func: Any, loop_vars: Any, max_iterations: int | None = None, name: Any = None
) -> tuple[Any, Any]:
    if not has_symbols([loop_vars]) or max_iterations is None:
        return on_arrays.while_loop(cond, func, loop_vars, max_iterations)
    region = _Region("_while_loop", name)
    states = listed(region.give(loop_vars))
    tested = region.add_body(cond(*states))
    outputs, new = func(*states)
    _require_alike("The loop variables before and after a step", states, new)
    outputs = [] if outputs is None else outputs
    taken = region.add_body((outputs, new), states)
    return region.finish(
        (outputs, list(new) if isinstance(new, tuple) else new),
        num_out_data=len(_flat(outputs)),
        max_iterations=int(max_iterations),
        cond_input_locs=tested,
        func_input_locs=taken,
        func_var_locs=[taken.index(place) for place in range(len(_flat(states)))],
    )


def cond(pred: Any, then_func: Any, else_func: Any, name: Any = None) -> Any:
    if not isinstance(pred, Symbol):
        return on_arrays.cond(pred, then_func, else_func)
    region = _Region("_cond", name)
    then, otherwise = then_func(), else_func()
    _require_alike("The results of the two branches", then, otherwise)
    return region.finish(
        then,
        cond_input_locs=region.add_body(pred),
        then_input_locs=region.add_body(then),
        else_input_locs=region.add_body(otherwise),
    )


_GENERATED = _operators.exposed("_contrib_", function_for)
globals().update(_GENERATED)
__getattr__, __dir__ = publish(globals(), also=" ".join(["isfinite isinf isnan", *_GENERATED]))
