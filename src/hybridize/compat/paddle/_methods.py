"""Gives `Tensor` its methods. One of `hz.Tensor` that is not listed here is hidden."""

from __future__ import annotations

from typing import Any, NoReturn

import hybridize as hz
from hybridize._ops import write_through
from hybridize.compat._common import Table
from hybridize.compat.paddle import _math, _selecting, _shaping, _statistics, _views
from hybridize.compat.paddle._devices import CPUPlace, CUDAPlace, _name_of
from hybridize.compat.paddle._tensor import Tensor, op, plain
from hybridize.static._variable import OPERATORS

_NOT_METHODS = {
    "broadcast_tensors",
    "hstack",
    "vstack",
    "searchsorted",
    "add_n",
    "assign",
    "cat",
    "concat",
    "einsum",
    "is_tensor",
    "shape",
    "stack",
}
# Those of `hz.Tensor` that mean the same in Paddle.
_SAME = """bfloat16 bool byte contiguous cpu cuda dim double float half int is_contiguous
long multinomial new_empty new_full new_ones new_zeros type_as"""
_SAME_WRITING = "bernoulli_ detach_ fill_ normal_ requires_grad_ zero_"
# Those that Paddle lacks, so that no script of Paddle's can expect another meaning.
_OURS = """bernoulli clamp_max clamp_min copy cumulative_prod cumulative_sum expand_dims log_softmax
movedim nelement new_tensor one_hot pad permute_dims positive power relu reshape_as searchsorted
select to_device unique_all unique_counts unique_inverse unique_values"""
_OURS_WRITING = "addcdiv_ addcmul_ relu_"
_INHERITED = "device dtype is_cuda is_leaf item ndim requires_grad size tolist type"
_IN_PLACE = """abs acos acosh add addmm asin asinh atan atanh bitwise_and bitwise_not bitwise_or
bitwise_xor ceil clamp clip copysign cos cosh cumprod cumsum div divide erf exp expm1 floor
floor_divide frac hypot index_add index_fill index_put lerp log log10 log1p log2 logit masked_fill
masked_scatter mod mul multiply nan_to_num neg pow put_along_axis reciprocal remainder round rsqrt
scale scatter scatter_add sigmoid sin sinh sqrt square sub subtract tan tanh tril triu trunc"""
_RESHAPING_IN_PLACE = "flatten reshape squeeze unsqueeze"


class _Hidden:
    """Passes the lookup on to `Tensor.__getattr__`, which names what the adapter has."""

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError


def _in_place(function: Any) -> Any:
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        write_through.assign(x, function(plain(x), *args, **kwargs))
        return x

    return method


def _reshaping(function: Any) -> Any:
    def method(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _views.require_dense(x, function.__name__)
        x._take_shape(function(plain(x), *args, **kwargs), function.__name__)
        return x

    return method


def _detach(x: Tensor) -> hz.Tensor:
    # A link would keep a result alive, and with it all that its gradient needs.
    return _views.detached(x) if x.is_leaf else plain(x).detach()


def _uniform(x: Tensor, min: float = -1.0, max: float = 1.0) -> hz.Tensor:
    return hz.nn.init.uniform_(x, min, max)


def _copy(x: Tensor, other: Any, blocking: bool = True) -> hz.Tensor:
    return hz.Tensor.copy_(x, other)


def _to(x: Tensor, *targets: Any, device: Any = None, blocking: Any = None, **others: Any) -> Any:
    named = (_name_of(target) if _is_place(target) else target for target in targets)
    return hz.Tensor.to(x, *named, device=None if device is None else _name_of(device), **others)


def _is_place(value: Any) -> bool:
    is_name = isinstance(value, str) and value.startswith("gpu")
    return is_name or isinstance(value, CPUPlace | CUDAPlace)


_ONLY_METHODS: Table = {
    "to": _to,
    "repeat": lambda x, *sizes, repeats=None: _shaping.tile(x, *(sizes or [repeats])),
    "element_size": lambda x: x.dtype.itemsize,
}
_ONLY_WRITING: Table = {"uniform_": _uniform, "copy_": _copy}


def _operators() -> Table:
    found = {}
    for name in OPERATORS:
        # In Paddle, `x += y` makes a new tensor.
        source = f"__{name[3:]}" if name.startswith("__i") and name != "__invert__" else name
        found[name] = op(getattr(hz.Tensor, source), name.strip("_"))
    found["__setitem__"] = op(_views.set_item, "setitem", keeps=1)
    found["detach"] = op(_detach, "detach", keeps=1)
    return found | {"__array_ufunc__": op(hz.Tensor.__array_ufunc__, "ufunc")}


def _methods() -> Table:
    found = _operators()
    for module in (_math, _selecting, _shaping, _statistics):
        found |= {name: getattr(module, name) for name in set(module.__all__) - _NOT_METHODS}
    borrowed = f"{_SAME} {_SAME_WRITING} {_OURS} {_OURS_WRITING}".split()
    made = {name: getattr(hz.Tensor, name) for name in borrowed} | _ONLY_METHODS | _ONLY_WRITING
    made |= {f"{name}_": _in_place(found[name]) for name in _IN_PLACE.split()}
    made |= {f"{name}_": _reshaping(found[name]) for name in _RESHAPING_IN_PLACE.split()}
    for name, function in made.items():
        found[name] = op(function, name.rstrip("_"), keeps=int(name.endswith("_")))
    return found | {"astype": found["cast"], "ndimension": found["dim"]}


def install() -> None:
    for name, method in _methods().items():
        setattr(Tensor, name, method)
    for name in set(dir(hz.Tensor)) - {*vars(Tensor), *_INHERITED.split()}:
        if not name.startswith("_"):
            setattr(Tensor, name, _Hidden())
