"""The table of PyTorch's operators, and what all its rows share.

A row is a function over our tensors that has PyTorch's signature and meaning. Dtypes reach it as
ours. It need not know of devices, `out=`, NumPy's keywords, or its in-place twin.
"""

from __future__ import annotations

import enum
import functools
import inspect
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from hybridize._capture.state.capture_trace import CaptureTrace
from hybridize._errors import CaptureError, DTypeError
from hybridize._ops import checks, elementwise
from hybridize._ops.mode import mode
from hybridize._ops.tensor import Tensor
from hybridize._ops.views import View, require_apart
from hybridize._torch import devices
from hybridize._torch.dtypes import our_dtype
from hybridize._trees import leaves, replaced

Function = TypeVar("Function", bound=Callable[..., Any])
_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
_WITHOUT_EFFECT = ("pin_memory", "non_blocking")
_USUAL_FORMATS = (None, torch.preserve_format, torch.contiguous_format)


class Memory(enum.Enum):
    """How PyTorch's result relates to the memory of its first argument."""

    NEW = enum.auto()
    DENSE = enum.auto()  # new, and contiguous whenever all the arguments are
    CONTIGUOUS = enum.auto()  # new, and contiguous whatever the arguments are
    VIEW = enum.auto()
    OWN = enum.auto()  # the row itself returns the very argument, or says that it is a view


_UNSHARED = (Memory.NEW, Memory.DENSE, Memory.CONTIGUOUS)


@dataclass(frozen=True)
class Row:
    name: str
    function: Callable[..., Any]
    memory: Memory
    in_place: bool = False

    @property
    def __name__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        out = keywords.pop("out", None)
        wants_gradient = (
            keywords.pop("requires_grad", False) if self._is_generic("requires_grad") else False
        )
        is_usual = keywords.get("memory_format") in _USUAL_FORMATS
        device = keywords.pop("device", None) if self._is_generic("device") else None
        device = None if device is None else devices.name_of(device)
        args, keywords = self._bound(args, keywords)
        result = self.function(*args, **keywords)
        if self.in_place or out is not None:
            return _stored(args[0] if self.in_place else out, result, (args, keywords))
        result = devices.moved(self._placed(result, args, keywords, is_usual), device)
        if wants_gradient:
            result.requires_grad = True
        return result

    def _is_generic(self, keyword: str) -> bool:
        return keyword not in _signature(self.function).parameters

    def _bound(self, args: tuple[Any, ...], given: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        keywords = {}
        for key, value in given.items():
            if not self._is_generic(key):
                keywords[key] = value
            elif key == "generator" and value is not None:
                raise CaptureError(
                    f"{self.name}() in a graph cannot use a generator. Leave it out."
                )
            elif key == "layout" and value not in (None, torch.strided):
                raise CaptureError(f"A graph has dense tensors only, not {value}.")
            elif key not in ("generator", "layout", "memory_format", *_WITHOUT_EFFECT):
                keywords[_SPELLINGS.get(key, key)] = value
        if keywords.get("dtype") in (bool, int, float):
            keywords["dtype"] = our_dtype(keywords["dtype"])
        args, keywords = replaced((args, keywords), torch.dtype, our_dtype)
        try:
            bound = _signature(self.function).bind(*args, **keywords)
        except TypeError as error:
            raise refusal(f"This form of {self.name}() ({error})") from None
        return bound.args, bound.kwargs

    def _placed(self, result: Any, args: Any, keywords: Any, is_usual: bool) -> Any:
        """The result in cells of its own, which the trace knows as views where they are."""
        if self.memory is Memory.OWN:
            return result
        trace = capture_trace()
        result = replaced(result, Tensor, Tensor._snapshot)
        deciding = () if self.memory is Memory.CONTIGUOUS else leaves((args, keywords), Tensor)
        are_dense = is_usual and all(map(trace.is_dense, deciding))
        for position, part in enumerate(leaves(result, Tensor)):
            if are_dense and self.memory not in (Memory.NEW, Memory.VIEW):
                trace.dense.add(part)
            if self.memory is Memory.VIEW:
                move = self._movement(args[1:], keywords, position)
                trace.add_view(part, View(args[0], trace.read(args[0]), move))
        return result

    def _movement(self, args: Any, keywords: Any, position: int) -> Callable[[Tensor], Tensor]:
        args, keywords = replaced((args, keywords), Tensor, Tensor._snapshot)
        return lambda base: [*leaves(self.function(base, *args, **keywords), Tensor)][position]


_signature = functools.cache(inspect.signature)
# By the id of PyTorch's function, which the first of each pair keeps in use.
ROWS: dict[int, tuple[object, Row]] = {}
ATTRIBUTES: dict[str, Row] = {}


def refusal(what: str) -> CaptureError:
    return CaptureError(
        f"{what} cannot be captured: hybridize has no such operator. Write it with other "
        "operators, or call it before or after the captured function."
    )


def capture_trace() -> CaptureTrace:
    assert isinstance(mode.trace, CaptureTrace)
    return mode.trace


def _stored(target: Any, result: Any, operands: object) -> Any:
    if not isinstance(target, Tensor):
        raise refusal("An out= of several tensors")
    if result is target:
        return target
    if result.dtype.kind != target.dtype.kind and not _can_hold(target, result):
        raise DTypeError(f"A {result.dtype} result cannot be stored in a tensor of {target.dtype}.")
    if result.ndim != target.ndim:
        raise refusal("Changing a tensor's shape in place")
    shapes = result.type.shape, target.type.shape
    checks.require_same_shape(*shapes, "A result of shape {} cannot be stored in {}.", *shapes)
    for operand in leaves(operands, Tensor):
        require_apart(capture_trace().views, target, operand)
    target._assign(elementwise.astype(result, target.dtype))
    return target


def _can_hold(target: Tensor, result: Tensor) -> bool:
    return target.dtype.kind == "f" or (target.dtype.kind != "b" and result.dtype.kind != "f")


def _functions_named(path: str) -> Iterator[object]:
    """`add` is the function and the method, `Tensor.add` and `torch.add` are one of them."""
    for full in (path,) if "." in path else (f"torch.{path}", f"Tensor.{path}"):
        found: Any = torch
        for part in full.removeprefix("torch.").split("."):
            found = getattr(found, part, None)
        # What a user has put in its place is interpreted.
        is_python = isinstance(found, types.FunctionType)
        if is_python and not found.__globals__["__name__"].startswith("torch"):
            continue
        if callable(found):
            yield found


def add_row(paths: str, function: Callable[..., Any], memory: Memory = Memory.NEW) -> None:
    """`paths` are names below `torch`, with spaces between. Each brings its in-place twin.

    Those are such as `add_` and `__iadd__`. A name that ends in one underscore stores its result
    in its first argument.
    """
    for path in paths.split():
        last = path.rpartition(".")[2]
        is_twin = last.endswith("_") and not last.endswith("__")
        row = Row(last.strip("_"), function, memory, is_twin)
        ROWS.update({id(found): (found, row) for found in _functions_named(path)})
        if memory in _UNSHARED and not is_twin:
            twin = Row(row.name, function, memory, True)
            twin_path = path.replace(".__", ".__i") if last.endswith("__") else f"{path}_"
            for found in _functions_named(twin_path):
                ROWS.setdefault(id(found), (found, twin))


def operator(paths: str, memory: Memory = Memory.NEW) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        add_row(paths, function, memory)
        return function

    return register


def add_attribute(
    names: str, function: Callable[[Tensor], Any], memory: Memory = Memory.NEW
) -> None:
    ATTRIBUTES.update({name: Row(name, function, memory) for name in names.split()})
