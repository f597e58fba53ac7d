"""The Array API's linear algebra extension: the functions that need no factorisation."""

from hybridize._array import advice as _advice
from hybridize._array.linalg import cross, matrix_norm, matrix_power, norm
from hybridize._array.products import diagonal, matmul, outer, tensordot, trace, vecdot
from hybridize._array.shaping import matrix_transpose
from hybridize._array.statistics import vector_norm
from hybridize._namespace import publish as _publish

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_transpose",
    "norm",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

_publish(globals(), _advice.FOR_LINALG, plain=True)
