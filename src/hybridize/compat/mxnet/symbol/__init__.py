"""`mx.sym`. Given arrays, the same functions compute, so it serves in `hybrid_forward` too."""

# ruff: noqa: F401
from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize.compat._common import listed, module_hooks
from hybridize.compat._namespaces import namespace
from hybridize.compat.mxnet import _operators, ndarray
from hybridize.compat.mxnet._recording import flags, is_capturing
from hybridize.compat.mxnet.symbol import contrib
from hybridize.compat.mxnet.symbol._files import load, load_json
from hybridize.compat.mxnet.symbol._symbol import Group, Symbol, combine, compose, function_for, var

Variable = var


def _binary_function(name: str, stem: str) -> Callable[[Any, Any], Any]:
    on_arrays = getattr(ndarray, name)

    def function(lhs: Any, rhs: Any) -> Any:
        if isinstance(lhs, Symbol) or isinstance(rhs, Symbol):
            return combine(stem, lhs, rhs)
        return on_arrays(lhs, rhs)

    return function


def _creating(on_arrays: Any, op: str, parameters: str) -> Callable[..., Any]:
    """With no input to show which is meant, it makes an array in a block that runs on arrays."""

    def function(*args: Any, name: Any = None, **kwargs: Any) -> Any:
        if is_capturing() or flags().on_arrays:
            return on_arrays(*args, **kwargs)
        given = dict(zip(parameters.split(), args, strict=False)) | kwargs
        attributes = {_SPELLED.get(k, k): v for k, v in given.items() if v is not None}
        attributes.pop("ctx", None)
        if "shape" in attributes:
            attributes["shape"] = tuple(listed(attributes["shape"]))
        return compose(op, (), {**attributes, "name": name})

    return function


_SPELLED = {"val": "value"}
_uniform = _creating(ndarray.uniform, "_random_uniform", "low high shape dtype")
_normal = _creating(ndarray.normal, "_random_normal", "loc scale shape dtype")
_OWN = ["Group", "Symbol", "Variable", "contrib", "load", "load_json", "var"]
_GENERATED = {
    name: getattr(ndarray, name) for name in ndarray.__all__ if name not in (*_OWN, "save")
}
_GENERATED |= _operators.exposed("", function_for)
_GENERATED |= {name: _binary_function(name, stem) for name, stem in ndarray._STEMS.items()}
_GENERATED |= {
    "pow": _GENERATED["power"],
    "zeros": _creating(ndarray.zeros, "_zeros", "shape dtype"),
    "ones": _creating(ndarray.ones, "_ones", "shape dtype"),
    "full": _creating(ndarray.full, "_full", "shape val dtype"),
    "arange": _creating(ndarray.arange, "_arange", "start stop step repeat"),
    **dict.fromkeys(("uniform", "random_uniform"), _uniform),
    **dict.fromkeys(("normal", "random_normal"), _normal),
    "linalg": namespace("mxnet.symbol.linalg", **_operators.exposed("linalg_", function_for)),
    "image": namespace("mxnet.symbol.image", **_operators.exposed("_image_", function_for)),
    "random": namespace(
        "mxnet.symbol.random",
        **{name: getattr(ndarray.random, name) for name in ndarray.random.__all__}
        | {"uniform": _uniform, "normal": _normal},
    ),
}
for _name in ("add_n", "stack", "concat", "Concat"):
    _GENERATED[_name]._of_list = getattr(ndarray, _name)._of_list
globals().update(_GENERATED)
__all__ = [*_OWN, *_GENERATED]
__getattr__, __dir__ = module_hooks(__name__)
