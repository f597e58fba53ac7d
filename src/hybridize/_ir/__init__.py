"""The intermediate representation: sizes, types, graphs and their text form."""

from hybridize._ir.dtypes import DType
from hybridize._ir.graph import Block, Graph, Node, Operation, Source, TensorType, Value
from hybridize._ir.printer import format_graph
from hybridize._ir.sizes import Dim, Shape, Size, Symbol
from hybridize._marks import trust_module

__all__ = [
    "Block",
    "DType",
    "Dim",
    "Graph",
    "Node",
    "Operation",
    "Shape",
    "Size",
    "Source",
    "Symbol",
    "TensorType",
    "Value",
    "format_graph",
]

trust_module(__name__)
