"""`paddle.optimizer`."""

# ruff: noqa: F401
from hybridize.compat._common import publish_imports
from hybridize.compat.paddle.optimizer import lr
from hybridize.compat.paddle.optimizer._optimizers import *  # noqa: F403

__getattr__, __dir__ = publish_imports(globals())
