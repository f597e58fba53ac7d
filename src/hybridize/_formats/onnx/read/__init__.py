"""Import of ONNX models.

`Document` reads and checks a file, `Walker` converts its nodes with the table in `operators`, and
`FoldingTrace` turns shape arithmetic into symbolic sizes on the way.
"""

from hybridize._formats.onnx.read import operators
from hybridize._formats.onnx.read.model import import_onnx

__all__ = ["import_onnx", "operators"]
