"""`mx.nd`, which is also the `F` of every `hybrid_forward`."""

# ruff: noqa: F401
from __future__ import annotations

from collections.abc import Callable
from typing import Any

from hybridize.compat._common import publish_imports
from hybridize.compat._namespaces import lacking as _lacking
from hybridize.compat._namespaces import namespace as _namespace
from hybridize.compat.mxnet import _array, _operators
from hybridize.compat.mxnet._array import NDArray
from hybridize.compat.mxnet.ndarray import _creation, contrib, random
from hybridize.compat.mxnet.ndarray._creation import *  # noqa: F403
from hybridize.compat.mxnet.ndarray._files import load, save
from hybridize.compat.mxnet.ndarray.random import normal, shuffle, uniform
from hybridize.compat.mxnet.operator import _custom as Custom

random_normal, random_uniform = normal, uniform
sample_multinomial = random.multinomial
image = _namespace("mxnet.ndarray.image", **_operators.exposed("_image_", _array.function_for))
linalg = _namespace("mxnet.ndarray.linalg", **_operators.exposed("linalg_", _array.function_for))
ndarray = _namespace(
    "mxnet.ndarray.ndarray", NDArray=NDArray, _STORAGE_TYPE_STR_TO_ID={"default": 0}
)
sparse = _namespace(
    "mxnet.ndarray.sparse",
    **_lacking("mxnet.ndarray.sparse", "CSRNDArray RowSparseNDArray csr_matrix row_sparse_array"),
)


def _binary_function(stem: str) -> Callable[[Any, Any], NDArray]:
    def function(lhs: Any, rhs: Any) -> NDArray:
        return _array.binary(stem, lhs, rhs)

    return function


def _stack_list(items: Any, axis: int = 0, name: Any = None, out: Any = None) -> Any:
    return _array.deliver(contrib._stacked(items, axis), out)


def _concat_list(items: Any, dim: int = 1, name: Any = None, out: Any = None) -> Any:
    return _array.deliver(_creation.concatenate(items, dim), out)


def _add_list(items: Any, name: Any = None, out: Any = None) -> Any:
    return _array.invoke("sum", contrib._stacked(items), axis=0, out=out)


_SAME = "add power maximum minimum hypot logical_and logical_or logical_xor"
_SAME += " equal not_equal greater greater_equal lesser lesser_equal"
_STEMS = {name: name for name in _SAME.split()}
_STEMS |= {
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "true_divide": "div",
    "modulo": "mod",
}
_GENERATED = _operators.exposed("", _array.function_for)
_GENERATED |= {name: _binary_function(stem) for name, stem in _STEMS.items()}
globals().update(_GENERATED)
# Capture calls these for `stack(*items)`, so that the number of items may depend on the data.
_GENERATED["add_n"]._of_list = _add_list
_GENERATED["stack"]._of_list = _stack_list
_GENERATED["concat"]._of_list = _GENERATED["Concat"]._of_list = _concat_list

# Last, because they use the modules above. A `hybrid_forward` reaches them as `F.np` and `F.npx`.
from hybridize.compat.mxnet import numpy as np  # type: ignore[no-redef]  # noqa: E402
from hybridize.compat.mxnet import numpy_extension as npx  # noqa: E402

__getattr__, __dir__ = publish_imports(globals())
