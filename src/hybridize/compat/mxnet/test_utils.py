"""The helpers of `mx.test_utils` that scripts and libraries' tests use."""

from __future__ import annotations

import os
from typing import Any
from unittest import mock

import numpy as np

from hybridize.compat._common import publish
from hybridize.compat.mxnet.context import current_context as default_context  # noqa: F401
from hybridize.compat.mxnet.util import use_np  # noqa: F401

# MXNet's defaults, relative and absolute. Other dtypes must be equal.
_TOLERANCES = {"float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}


def list_gpus() -> range:
    return range(0)


def effective_dtype(dat: Any) -> Any:
    return dat.dtype


def same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b)


def _comparison(a: Any, b: Any, rtol: Any, atol: Any) -> tuple[Any, Any, Any, Any]:
    a, b = np.asarray(a), np.asarray(b)
    relative, absolute = max(_TOLERANCES.get(x.dtype.name, (0, 0)) for x in (a, b))
    return a, b, relative if rtol is None else rtol, absolute if atol is None else atol


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False
) -> bool:
    return np.allclose(*_comparison(a, b, rtol, atol), equal_nan)


def assert_almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: Any = (), equal_nan: bool = False
) -> None:
    a, b, rtol, atol = _comparison(a, b, rtol, atol)
    a, b = np.broadcast_arrays(a, b)
    np.testing.assert_allclose(a, b, rtol, atol, equal_nan, " and ".join(names))


def environment(*args: Any) -> Any:
    """Set a variable, or a dict of them, for a `with` block. None removes one."""
    changed = {**os.environ, **(args[0] if len(args) == 1 else {args[0]: args[1]})}
    return mock.patch.dict(os.environ, {k: v for k, v in changed.items() if v is not None}, True)


__getattr__, __dir__ = publish(globals(), also="default_context use_np")
