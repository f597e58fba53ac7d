"""Adapters that run code written for other frameworks.

Import one by name (`from hybridize.compat import paddle`), or run a script as it stands with
`python -m hybridize.compat script.py`.
"""

from hybridize import _marks
from hybridize.compat._serving import install

__all__ = ["install"]

_marks.LAYER_MODULES.add(__name__)
_marks.STATEFUL_MODULES.add(__name__)
