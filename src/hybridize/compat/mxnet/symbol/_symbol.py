"""`Symbol`, and how operators join symbols."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from hybridize._errors import ArgumentError, DTypeError, UnsupportedError
from hybridize._files import atomic_write
from hybridize._formats.mxnet import writing
from hybridize._formats.mxnet.importer import _is_statistic, _output_name
from hybridize._formats.mxnet.interpreter import SymbolInterpreter
from hybridize._formats.mxnet.symbol import SymbolGraph, SymbolNode
from hybridize._formats.operators import table
from hybridize._formats.untrusted_files import as_path
from hybridize._marks import trusted
from hybridize._ops import Tensor
from hybridize.compat._common import check_arguments, listed, missing_name, only
from hybridize.compat.mxnet import _operators, ndarray
from hybridize.compat.mxnet._array import NDArray, invoke, kind_of, unwrap, wrap
from hybridize.compat.mxnet._recording import flags, is_capturing
from hybridize.compat.mxnet.name import _next_name
from hybridize.compat.mxnet.ndarray._files import _CODES
from hybridize.compat.mxnet.symbol import _executor, _running, _vertices
from hybridize.compat.mxnet.symbol._vertices import Head, Vertex

_BATCH_NORMS = ("BatchNorm", "_contrib_SyncBatchNorm")
# The inputs after the data, for which a layer makes variables if it is given none.
_OWN_WEIGHTS = {
    **dict.fromkeys(("FullyConnected", "Convolution", "Deconvolution"), ("weight", "bias")),
    **dict.fromkeys(_BATCH_NORMS, ("gamma", "beta", "moving_mean", "moving_var")),
    **dict.fromkeys(("LayerNorm", "InstanceNorm", "GroupNorm"), ("gamma", "beta")),
    "Embedding": ("weight",),
}
# How MXNet spells the operators of arithmetic, which shows in the names of their results.
_SPELLED = {
    "add": "Plus",
    "sub": "Minus",
    "mul": "Mul",
    "div": "Div",
    "mod": "Mod",
    "power": "Power",
}
_MIRRORED = {"greater": "lesser", "greater_equal": "lesser_equal"}
_MIRRORED |= {right: left for left, right in _MIRRORED.items()}


def combine(stem: str, lhs: Any, rhs: Any) -> Symbol:
    """An arithmetic operator or a comparison, of which one side may be a number."""
    if not isinstance(lhs, numbers.Real) and not isinstance(rhs, numbers.Real):
        return compose(
            f"_{_SPELLED[stem]}" if stem in _SPELLED else f"broadcast_{stem}", (lhs, rhs), {}
        )
    is_reflected = isinstance(lhs, numbers.Real)
    if stem in _SPELLED:
        op = f"_{'R' * (is_reflected and stem not in ('add', 'mul'))}{_SPELLED[stem]}Scalar"
    else:
        op = f"_{_MIRRORED.get(stem, stem) if is_reflected else stem}_scalar"
    data, number = (rhs, lhs) if is_reflected else (lhs, rhs)
    return compose(op, (data,), {"scalar": int(number) if isinstance(number, bool) else number})


def _combining(stem: str, reflected: bool = False) -> Callable[[Any, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        if not isinstance(other, (Symbol, numbers.Real)):
            return NotImplemented
        return combine(stem, other, self) if reflected else combine(stem, self, other)

    return method


def _unlike_an_array(what: str) -> None:
    if flags().exporting:
        raise UnsupportedError(f"{what} means one thing for an array and another for a symbol.")


def _in_place(self: Symbol, other: Any) -> Any:
    _unlike_an_array("Assigning in place")
    return NotImplemented  # Python then uses the plain operator


class Symbol:
    def __init__(self, heads: Sequence[Head], path: Any = "the symbol") -> None:
        self._heads, self._path = list(heads), path

    def __reduce__(self) -> tuple[Any, ...]:
        return of_graph, (self._graph, self._path)  # a deep network would overflow the stack

    @functools.cached_property
    def _graph(self) -> SymbolGraph:
        return _vertices.graph_of(self._heads)

    def _variables(self) -> dict[str, SymbolNode]:
        return {node.name: node for node in self._graph.nodes if node.is_variable}

    def _parts(self) -> list[Symbol]:
        return [Symbol([head], self._path) for head in self._heads]

    def _input_names(self, given: Sequence[str]) -> list[str]:
        """The variables that the caller feeds. Labels, though never read, may be named."""
        known = self.list_inputs()
        for name in given:
            if name not in known and not name.endswith("label"):
                raise ArgumentError(
                    f"The symbol has no input {name!r}. Its first variables are {known[:4]}."
                )
        return list(given)

    def _weights(self, file: Any) -> dict[str, NDArray]:
        return ndarray.load(file)

    def _call(self, operands: dict[str, Any]) -> list[NDArray]:
        tensors = {name: unwrap(value) for name, value in operands.items()}
        found = self._run(tensors, flags().training, flags().recording)
        return wrap(found, kind_of(operands.values()))

    @trusted
    def _run(self, values: dict[str, Any], training: bool, recording: bool) -> list[Tensor]:
        kind = _running.Recorded if recording else SymbolInterpreter
        interpreter = (kind if is_capturing() else _running.Stepping)(self._path, training)
        return _running.run(interpreter, self._graph, values)

    @property
    def name(self) -> str | None:
        vertices = {vertex for vertex, _ in self._heads}
        return vertices.pop().node.name if len(vertices) == 1 else None

    def list_inputs(self) -> list[str]:
        return list(self._variables())

    def list_auxiliary_states(self) -> list[str]:
        nodes = self._graph.nodes
        moving = {nodes[i].name for n in nodes if n.op in _BATCH_NORMS for i, _ in n.inputs[3:]}
        return [name for name in self.list_inputs() if name in moving or _is_statistic(name, ())]

    def list_arguments(self) -> list[str]:
        statistics = set(self.list_auxiliary_states())
        return [name for name in self.list_inputs() if name not in statistics]

    def list_outputs(self) -> list[str]:
        return [_output_name(self._graph, head) for head in self._graph.heads]

    def get_internals(self) -> Symbol:
        vertices = _vertices.in_order(self._heads)
        return Symbol([head for v in vertices for head in _vertices.outputs_of(v)], self._path)

    def get_children(self) -> Symbol | None:
        vertices = dict.fromkeys(vertex for vertex, _ in self._heads)
        sources = [head for vertex in vertices for head in vertex.sources]
        return Symbol(sources, self._path) if sources else None

    def __getitem__(self, index: Any) -> Symbol:
        if isinstance(index, str):
            if index not in (names := self.list_outputs()):
                raise table.unknown_output(self._path, index, names)
            index = names.index(index)
        elif len(self._heads) == 1:
            _unlike_an_array("An index")
        chosen = self._heads[index]
        return Symbol(chosen if isinstance(chosen, list) else [chosen], self._path)

    def __call__(self, **inputs: Symbol) -> Symbol:
        """This symbol with others in place of the variables of these names."""
        self._input_names(list(inputs))
        given = {name: _head("A symbol", value) for name, value in inputs.items()}
        heads = _vertices.rebuilt(self._heads, lambda head: given.get(head[0].node.name, head))
        return Symbol(heads, self._path)

    def infer_shape(self, *args: Any, **kwargs: Any) -> tuple[list[Any], list[Any], list[Any]]:
        """The shapes of the arguments, of the outputs and of the auxiliary states."""
        arguments = self.list_arguments()
        shapes = dict(zip(arguments, args, strict=False)) | kwargs
        inputs, outputs = _running.infer(self._path, self._graph, shapes, {})
        return (
            [inputs[name].shape for name in arguments],
            [type.shape for type in outputs],
            [inputs[name].shape for name in self.list_auxiliary_states()],
        )

    bind, simple_bind = _executor.bind, _executor.simple_bind

    def eval(self, ctx: Any = None, **arrays: NDArray) -> list[NDArray]:
        if missing := [name for name in self.list_inputs() if name not in arrays]:
            raise ArgumentError(f"eval needs an array for each of {missing}.")
        return self._call(arrays)

    def tojson(self, remove_amp_cast: bool = True) -> str:
        return writing.symbol_json(self._graph)

    def save(self, fname: Any, remove_amp_cast: bool = True) -> None:
        with atomic_write(as_path(fname)) as temporary:
            temporary.write_text(self.tojson(), encoding="utf-8")

    def reshape(self, *sizes: Any, **kwargs: Any) -> Symbol:
        if sizes:
            kwargs["shape"] = tuple(listed(sizes[0])) if len(sizes) == 1 else sizes
        return compose("reshape", (self,), kwargs)

    def astype(self, dtype: Any) -> Symbol:
        return compose("cast", (self,), {"dtype": dtype})

    def __neg__(self) -> Symbol:
        return compose("negative", (self,), {})

    def __abs__(self) -> Symbol:
        return compose("abs", (self,), {})

    def __bool__(self) -> bool:
        raise UnsupportedError("A symbol has no truth value. Call the block on arrays.")

    def __len__(self) -> int:
        if len(self._heads) == 1:
            _unlike_an_array("len")
        return len(self._heads)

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
    __iadd__ = __isub__ = __imul__ = __itruediv__ = __ipow__ = __imod__ = _in_place
    __lt__, __le__ = _combining("lesser"), _combining("lesser_equal")
    __gt__, __ge__ = _combining("greater"), _combining("greater_equal")
    __eq__, __ne__ = _combining("equal"), _combining("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__


def of_graph(graph: SymbolGraph, path: Any) -> Symbol:
    return Symbol(_vertices.heads_of(graph), path)


def has_symbols(args: Any) -> bool:
    """Whether the first value among these, which may be nested, is a symbol."""
    for item in args:
        if isinstance(item, (list, tuple)) and not is_capturing():
            return has_symbols(item)
        if item is not None:
            return isinstance(item, Symbol)
    return False


def var(
    name: str,
    attr: Any = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
) -> Symbol:
    """An input. Only inference of shapes reads `shape` and `dtype`, and only `Module` `init`."""
    only("sym.var", "stype", stype, None, "default")
    notes = {
        "__shape__": None if shape is None else tuple(listed(shape)),
        "__dtype__": None if dtype is None else _CODES[np.dtype(dtype).name],
        "__init__": (attr or {}).get("__init__", init),
    }
    known = {key: value for key, value in notes.items() if value is not None}
    return joined(SymbolNode("null", name, [], known), [])


def Group(symbols: Sequence[Symbol]) -> Symbol:
    parts = symbols._parts() if isinstance(symbols, Symbol) else list(symbols)
    if not parts or not all(isinstance(part, Symbol) for part in parts):
        raise DTypeError("Group takes a list of one symbol or more.")
    if len(parts) == 1:
        return parts[0]
    return Symbol([head for part in parts for head in part._heads], parts[0]._path)


def _head(op: str, value: Any) -> Head:
    if not isinstance(value, Symbol):
        raise DTypeError(f"{op} cannot join a symbol and a {type(value).__name__}. Use one kind.")
    if len(value._heads) != 1:
        raise ArgumentError(f"{op} was given {value}, which has several outputs. Index it.")
    return value._heads[0]


def joined(node: SymbolNode, inputs: Sequence[Symbol]) -> Symbol:
    vertex = Vertex(node, [_head(node.op, value) for value in inputs])
    return Symbol(_vertices.outputs_of(vertex), inputs[0]._path if inputs else "the symbol")


def compose(op: str, args: Any, kwargs: Any) -> Symbol:
    if SymbolNode(op, op).is_loss:  # only training reads the label
        args, kwargs = args[:1], {key: value for key, value in kwargs.items() if key != "label"}
    inputs, attributes = _operators.sort_arguments(op, args, kwargs, (Symbol, NDArray))
    name = _next_name(kwargs.get("name"), op.removeprefix("_contrib_").lower())
    for place, part in enumerate(_OWN_WEIGHTS.get(op, ()), 1):
        if part == "bias" and attributes.get("no_bias", op == "Deconvolution"):
            del inputs[place:]
        elif inputs and (place == len(inputs) or inputs[place] is None):
            inputs[place : place + 1] = [var(f"{name}_{part}", kwargs.get("attr"))]
    _operators.require_complete(op, inputs, attributes)
    return joined(SymbolNode(op, name, [], attributes), inputs)


def function_for(op: str) -> Callable[..., Any]:
    def function(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(value, Symbol) for value in (*args, *kwargs.values())):
            return compose(op, args, kwargs)
        return invoke(op, *args, **kwargs)

    function.__name__ = function.__qualname__ = op
    return function


check_arguments(globals())
for _name, _function in _operators.exposed("", function_for).items():
    if _name.islower() and _name not in vars(Symbol):
        setattr(Symbol, _name, _function)
