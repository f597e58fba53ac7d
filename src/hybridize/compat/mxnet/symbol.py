"""`mx.sym`: graphs from files, their inner values, and operators on top of them.

Given arrays, the same functions compute, so `mx.sym` serves inside `hybrid_forward` too.
"""

from __future__ import annotations

import collections
import dataclasses
import itertools
import numbers
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import hybridize as hz
from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._formats.mxnet import interpreter
from hybridize._formats.mxnet import symbol as files
from hybridize._formats.mxnet.importer import _is_statistic, _output_name
from hybridize._formats.mxnet.ops import OPERATORS
from hybridize._formats.operators import table
from hybridize._formats.untrusted_files import as_path
from hybridize._marks import trusted
from hybridize.compat._common import check_arguments, listed, missing_name, module_hooks
from hybridize.compat.mxnet import _operators, ndarray
from hybridize.compat.mxnet._array import NDArray, invoke, kind_of, unwrap, wrap
from hybridize.compat.mxnet._recording import flags, gradient_mode

_serials: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
# The inputs after the data, for which a layer makes variables if it is given none.
_OWN_WEIGHTS = {
    "FullyConnected": ("weight", "bias"),
    "Convolution": ("weight", "bias"),
    "Deconvolution": ("weight", "bias"),
    "Embedding": ("weight",),
    "BatchNorm": ("gamma", "beta", "moving_mean", "moving_var"),
    "LayerNorm": ("gamma", "beta"),
    "InstanceNorm": ("gamma", "beta"),
}


def _combining(stem: str, reflected: bool = False) -> Callable[[Any, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        if not isinstance(other, (Symbol, numbers.Real)):
            return NotImplemented
        if isinstance(other, Symbol):
            return _compose(f"_{stem}", (self, other), {})
        return _compose(f"_{'r' * reflected}{stem}_scalar", (self,), {"scalar": other})

    return method


class Symbol:
    def __init__(self, graph: files.SymbolGraph, path: Any = "the symbol") -> None:
        self._graph, self._path = graph, path

    def _with_heads(self, heads: Sequence[files.Reference]) -> Symbol:
        return Symbol(files.SymbolGraph(self._graph.nodes, list(heads)), self._path)

    def _variables(self) -> dict[int, str]:
        nodes, needed = self._graph.nodes, self._graph.needed(self._graph.heads)
        return {index: nodes[index].name for index in needed if nodes[index].is_variable}

    def _needed(self) -> list[str]:
        return list(dict.fromkeys(self._variables().values()))

    def _input_names(self, given: Sequence[str]) -> list[str]:
        """The variables that the caller feeds. Labels, though never read, may be named."""
        for name in given:
            if name not in self._needed() and not name.endswith("label"):
                raise ArgumentError(
                    f"The symbol has no input {name!r}. Its first variables are "
                    f"{self._needed()[:4]}."
                )
        return list(given)

    def _weights(self, file: Any) -> dict[str, NDArray]:
        return ndarray.load(file)

    @trusted
    def _run(self, values: dict[str, hz.Tensor], training: bool) -> list[hz.Tensor]:
        graph = self._graph
        problems = (p for node in graph.walk(graph.heads) for p in interpreter.unsupported(node))
        table.refuse_unsupported(self._path, problems)
        bound = {index: values[name] for index, name in self._variables().items()}
        with gradient_mode():
            return interpreter.SymbolInterpreter(self._path, training).run(
                graph, bound, graph.heads
            )

    def _step_through(self, operands: dict[str, Any]) -> list[NDArray]:
        """Run node by node, so that each parameter gets its shape from the first that reads it."""
        results: dict[int, list[Any]] = {}
        for index in self._graph.needed(self._graph.heads):
            node = self._graph.nodes[index]
            if node.is_variable:
                results[index] = [operands[node.name]]
            elif node.op not in OPERATORS:
                raise UnsupportedError(
                    f"{node.op} runs only in a hybridized block that has weights."
                )
            else:
                inputs = [results[source][output] for source, output in node.inputs]
                results[index] = listed(invoke(node.op, *inputs, **node.attributes))
        return [results[index][output] for index, output in self._graph.heads]

    @property
    def name(self) -> str | None:
        heads = self._graph.heads
        return self._graph.nodes[heads[0][0]].name if len(heads) == 1 else None

    def list_inputs(self) -> list[str]:
        return self._needed()

    def list_auxiliary_states(self) -> list[str]:
        return [name for name in self._needed() if _is_statistic(name, ())]

    def list_arguments(self) -> list[str]:
        return [name for name in self._needed() if not _is_statistic(name, ())]

    def list_outputs(self) -> list[str]:
        return [_output_name(self._graph, head) for head in self._graph.heads]

    def get_internals(self) -> Symbol:
        nodes, needed = self._graph.nodes, self._graph.needed(self._graph.heads)
        return self._with_heads(
            [(i, output) for i in needed for output in range(_output_count(nodes[i]))]
        )

    def __getitem__(self, index: Any) -> Symbol:
        if isinstance(index, str):
            if index not in (names := self.list_outputs()):
                raise table.unknown_output(self._path, index, names)
            index = names.index(index)
        chosen = self._graph.heads[index]
        return self._with_heads(chosen if isinstance(chosen, list) else [chosen])

    def __call__(self, **inputs: Symbol) -> Symbol:
        """This symbol with others in place of the variables of these names."""
        self._input_names(list(inputs))
        made: dict[int, Symbol] = {}
        for index in self._graph.needed(self._graph.heads):
            node = self._graph.nodes[index]
            sources = [made[source]._output(output) for source, output in node.inputs]
            if node.is_variable and node.name in inputs:
                made[index] = inputs[node.name]
            else:
                made[index] = _joined(node, sources)
        return Group([made[index]._output(output) for index, output in self._graph.heads])

    def _output(self, output: int) -> Symbol:
        return self._with_heads([(self._graph.heads[0][0], output)]) if output else self[0]

    def eval(self, ctx: Any = None, **arrays: NDArray) -> list[NDArray]:
        if missing := [name for name in self._needed() if name not in arrays]:
            raise ArgumentError(f"eval needs an array for each of {missing}.")
        return self._step_through(arrays)

    def reshape(self, *sizes: Any, **kwargs: Any) -> Symbol:
        if sizes:
            kwargs["shape"] = tuple(listed(sizes[0])) if len(sizes) == 1 else sizes
        return _compose("reshape", (self,), kwargs)

    def astype(self, dtype: Any) -> Symbol:
        return _compose("cast", (self,), {"dtype": dtype})

    def __neg__(self) -> Symbol:
        return _compose("negative", (self,), {})

    def __bool__(self) -> bool:
        raise UnsupportedError("A symbol has no truth value. Call the block on arrays.")

    def __len__(self) -> int:
        return len(self.list_outputs())

    def __iter__(self) -> Iterator[Symbol]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"<Symbol {', '.join(self.list_outputs())}>"

    def __getattr__(self, name: str) -> Any:
        raise missing_name("Symbol", name, dir(Symbol))

    __add__ = __radd__ = _combining("add")
    __mul__ = __rmul__ = _combining("mul")
    __sub__, __rsub__ = _combining("sub"), _combining("sub", True)
    __truediv__, __rtruediv__ = _combining("div"), _combining("div", True)
    __pow__, __rpow__ = _combining("power"), _combining("power", True)
    __mod__, __rmod__ = _combining("mod"), _combining("mod", True)
    __lt__, __le__ = _combining("lesser"), _combining("lesser_equal")
    __gt__, __ge__ = _combining("greater"), _combining("greater_equal")
    __eq__, __ne__ = _combining("equal"), _combining("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__


def _output_count(node: files.SymbolNode) -> int:
    return int(node.attributes.get("num_outputs", 1))


class _Exported(Symbol):
    """The `.hz` file that `export` wrote."""

    def __init__(self, path: Path) -> None:
        self._path, self._loaded = path, hz.load(path)
        count = len(self._loaded.inputs)
        self._inputs = ["data"] if count == 1 else [f"data{index}" for index in range(count)]

    def __getattr__(self, name: str) -> Any:
        if name == "_graph":
            raise UnsupportedError(
                f"{self._path} has none of MXNet's nodes to take apart. Export a block that "
                "returns the values you need."
            )
        return super().__getattr__(name)

    def _needed(self) -> list[str]:
        return [*self._inputs, *self._loaded.state_dict()]

    def _step_through(self, operands: dict[str, Any]) -> list[NDArray]:
        tensors = {name: unwrap(array) for name, array in operands.items()}
        return wrap(self._run(tensors, flags().training), kind_of(operands.values()))

    def list_outputs(self) -> list[str]:
        return [str(spec.name) for spec in self._loaded.outputs]

    def _weights(self, file: Any) -> dict[str, NDArray]:
        if as_path(file).exists() and as_path(file).suffix != ".hz":
            return ndarray.load(file)
        epoch, saved = re.search(r"-(\d+)\.params$", str(file)), self._loaded.assets.get("epoch")
        if epoch and saved and int(epoch[1]) != int(saved):
            raise ArgumentError(
                f"There is no {file}, and {self._path} holds epoch {int(saved)}. Export each epoch "
                "that you want to keep under a prefix of its own."
            )
        kinds = dict.fromkeys(self.list_auxiliary_states(), "aux")
        return {
            f"{kinds.get(k, 'arg')}:{k}": NDArray(x) for k, x in self._loaded.state_dict().items()
        }

    @trusted
    def _run(self, values: dict[str, hz.Tensor], training: bool) -> list[hz.Tensor]:
        program, inputs = self._loaded._program, [values[name] for name in self._inputs]
        state = {name: values[key] for key, name in program.model.keys.items()}
        with gradient_mode():
            return program.call("forward", training, state, inputs, {}, True)


def _export(module: hz.nn.Module, prefix: Any, epoch: int) -> None:
    hz.save(module, f"{prefix}.hz", assets={"epoch": str(epoch)})


def load(fname: Any) -> Symbol:
    """Open `PREFIX-symbol.json` or, if there is none, the `PREFIX.hz` that `export` wrote."""
    path = as_path(fname)
    exported = path.with_name(path.name.removesuffix("-symbol.json") + ".hz")
    if path.suffix == ".hz":
        return _Exported(path)
    if not path.exists() and exported.exists():
        return _Exported(exported)
    return Symbol(files.read_symbol(path), path)


def var(name: str, shape: Any = None, dtype: Any = None) -> Symbol:
    """An input. Its shape and dtype are those of the array that it is given."""
    return Symbol(files.SymbolGraph([files.SymbolNode("null", name)], [(0, 0)]))


def Group(symbols: Sequence[Symbol]) -> Symbol:
    if len(symbols) == 1:
        return symbols[0]
    nodes: list[files.SymbolNode] = []
    heads: list[files.Reference] = []
    places: dict[Any, int] = {}
    for graph in (symbol._graph for symbol in symbols):
        moved: dict[int, int] = {}
        for index in graph.needed(graph.heads):
            node = graph.nodes[index]
            inputs = [(moved[source], output) for source, output in node.inputs]
            # Copies of a node share its attributes, so a common part is computed once.
            moved[index] = places.setdefault(id(node.attributes), len(nodes))
            if moved[index] == len(nodes):
                nodes.append(dataclasses.replace(node, inputs=inputs))
        heads += [(moved[index], output) for index, output in graph.heads]
    return Symbol(files.SymbolGraph(nodes, heads), symbols[0]._path)


def _compose(op: str, args: Any, kwargs: Any) -> Symbol:
    inputs, attributes = _operators.sort_arguments(op, args, kwargs, Symbol)
    name = kwargs.get("name") or f"{op.lower()}{next(_serials[op.lower()])}"
    for place, part in enumerate(_OWN_WEIGHTS.get(op, ()), 1):
        if part == "bias" and attributes.get("no_bias", op == "Deconvolution"):
            del inputs[place:]
        elif inputs and (place == len(inputs) or inputs[place] is None):
            inputs[place : place + 1] = [var(f"{name}_{part}")]
    _operators.require_complete(op, inputs, attributes)
    return _joined(files.SymbolNode(op, name, [], attributes), inputs)


def _joined(node: files.SymbolNode, inputs: Sequence[Symbol]) -> Symbol:
    """A new node like this one, which reads these inputs."""
    graph = Group(inputs)._graph if inputs else files.SymbolGraph([], [])
    node = dataclasses.replace(node, inputs=graph.heads, attributes=dict(node.attributes))
    heads = [(len(graph.nodes), output) for output in range(_output_count(node))]
    path = inputs[0]._path if inputs else "the symbol"
    return Symbol(files.SymbolGraph([*graph.nodes, node], heads), path)


def _function_for(op: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, Symbol) for value in (*args, *kwargs.values())):
            return _compose(op, args, kwargs)
        return invoke(op, *args, **kwargs)

    vars(function).update(vars(getattr(ndarray, op)))
    return function


check_arguments(globals())
Variable = var
_GENERATED = {
    name: getattr(ndarray, name) for name in ndarray.__all__ if name not in ("load", "save")
}
_GENERATED |= _operators.exposed("", _function_for)
globals().update(_GENERATED)
for _name, _function in _operators.exposed("", _function_for).items():
    if _name.islower() and _name not in vars(Symbol):
        setattr(Symbol, _name, _function)
__all__ = ["Group", "Symbol", "Variable", "load", "var"]
__all__ += list(_GENERATED)
__getattr__, __dir__ = module_hooks(__name__)
