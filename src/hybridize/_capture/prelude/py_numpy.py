"""NumPy's functions of sizes and other Python numbers, written to be interpreted like the prelude.

A parameter called `items` takes a flat list or tuple, and any other a number.
"""

# mypy: ignore-errors

import math

import numpy as np

# The dtypes that Python's numbers have.
DTYPES = {None: None, int: int, np.int64: int, float: float, np.float64: float}


def _as(dtype, items):
    """The items as numbers of one kind, as an array would hold them."""
    kind = DTYPES[dtype] or (float if float in map(type, items) else int)
    return [kind(item) for item in items]


def prod(items, *, dtype=None):
    return math.prod(_as(dtype, items))


def sum_(items, *, dtype=None):
    total = 0
    for item in _as(dtype, items):  # Python's `sum` may round less than NumPy's
        total += item
    return total


def mean(items):
    return sum_(items, dtype=float) / len(items)


def _folded(function, items):
    result, *rest = _as(None, items)
    for item in rest:
        result = function(result, item)
    return result


def max_(items):
    return _folded(np.maximum, items)


def min_(items):
    return _folded(np.minimum, items)


def clip(a, a_min, a_max):
    a = a if a_min is None else np.maximum(a, a_min)
    return a if a_max is None else np.minimum(a, a_max)


def rint(x):
    return math.copysign(round(x), x) if abs(x) < 2.0**53 else float(x)


def round_(a, decimals=0):
    if type(a) is not float:
        return round(a, decimals)
    scale = 10.0 ** abs(decimals)
    return rint(a * scale) / scale if decimals >= 0 else rint(a / scale) * scale


def exp2(x):
    return np.power(2.0, x)


def gcd(a, b):
    return math.gcd(a, b)


def lcm(a, b):
    return math.lcm(a, b)


def int64(x):
    return int(x)


def float64(x):
    return float(x)


def astype_method(number, name):
    """`number.astype`, for a number that stands for a NumPy scalar."""
    return lambda dtype: np.dtype(dtype).type(number)
