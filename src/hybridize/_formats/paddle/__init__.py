"""Paddle's programs (`.pdmodel`, PIR `.json`) and weights (`.pdiparams`, `.pdparams`)."""

from hybridize._formats.paddle.importer import import_paddle
from hybridize._formats.paddle.pdparams import read_pdparams

__all__ = ["import_paddle", "read_pdparams"]
