"""MXNet's `-symbol.json` and `.params` files."""

from hybridize._formats.mxnet.importer import import_mxnet
from hybridize._formats.mxnet.params import read_params

__all__ = ["import_mxnet", "read_params"]
