"""Parameters whose shapes are found from the first operator that reads them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from hybridize._errors import ShapeError
from hybridize._ir import sizes
from hybridize._ops import Tensor, scalar
from hybridize._ops.mode import outside_graph
from hybridize.compat._common import listed


class Deferred:
    """What `hybrid_forward` is given in place of such a parameter's array."""

    name: str
    _shape: tuple[int, ...] | None
    _array: Any

    def _known(self) -> Any:
        """Its array, if it has one by now."""
        return self if self._array is None else self._array

    def _complete(self, shape: tuple[int, ...]) -> None:
        raise NotImplementedError

    def data(self) -> Any:
        raise NotImplementedError


def merged_shape(name: str, known: Any, new: Any) -> tuple[int, ...]:
    """One shape from two, in which 0 is a size that is not known."""
    new = tuple(max(int(size), 0) for size in listed(new))
    if known is None:
        return new
    if len(known) != len(new) or any(
        a > 0 and b > 0 and a != b for a, b in zip(known, new, strict=True)
    ):
        raise ShapeError(f"Parameter {name!r} has shape {known}, which does not fit {new}.")
    return tuple(map(max, known, new))


def _dense(x: Any, a: Any) -> list[Any]:
    width = sizes.product(x[1:]) if a.get("flatten", True) else x[-1]
    return [(a["num_hidden"], width), (a["num_hidden"],)]


def _convolution(x: Any, a: Any) -> list[Any]:
    filters, groups = a["num_filter"], a.get("num_group", 1)
    if (a.get("layout") or "NCHW").endswith("C"):
        return [(filters, *a["kernel"], x[-1] // groups), (filters,)]
    return [(filters, x[1] // groups, *a["kernel"]), (filters,)]


def _deconvolution(x: Any, a: Any) -> list[Any]:
    return [(x[1], a["num_filter"] // a.get("num_group", 1), *a["kernel"]), (a["num_filter"],)]


# From the data's shape and the attributes, the shapes of the inputs that follow the data.
_RULES: dict[str, Callable[[Any, Any], list[Any]]] = {
    "FullyConnected": _dense,
    "Convolution": _convolution,
    "Deconvolution": _deconvolution,
    "BatchNorm": lambda x, a: [(x[a.get("axis", 1)],)] * 4,
    "LayerNorm": lambda x, a: [(x[a.get("axis", -1)],)] * 2,
    "InstanceNorm": lambda x, a: [(x[1],)] * 2,
    "Embedding": lambda x, a: [(a["input_dim"], a["output_dim"])],
    "dot": lambda x, a: [(0, x[-1]) if a.get("transpose_b") else (x[-1], 0)],
    "LeakyReLU": lambda x, a: [(x[1],)],
    "GroupNorm": lambda x, a: [(a.get("num_groups", 1),)] * 2,
}
_RULES["_contrib_SyncBatchNorm"] = _RULES["BatchNorm"]
_ALIKE = "_Plus _Minus _Mul _Div elemwise_add elemwise_sub elemwise_mul elemwise_div"
_RULES |= dict.fromkeys(_ALIKE.split(), lambda x, a: [x])


@outside_graph
def complete(name: str, position: int, data: Any, attributes: Any, parameter: Deferred) -> None:
    """Give the parameter the shape that operator `name` needs for its input at `position`."""
    if name not in _RULES or not position or not isinstance(data, Tensor):
        raise ShapeError(
            f"The shape of {parameter.name} cannot be inferred from {name}. Give its whole shape."
        )
    with data._trace.active() if data._trace else contextlib.nullcontext():
        dims = _RULES[name](data.type.shape, attributes)[position - 1]
        shape = tuple(scalar.fixed(dim, f"The shape of {parameter.name}") for dim in dims)
    parameter._complete(shape)
