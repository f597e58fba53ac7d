"""`paddle.vision`."""

# ruff: noqa: F401
from hybridize.compat._common import publish_imports
from hybridize.compat.paddle.vision import models, ops, transforms
from hybridize.compat.paddle.vision.models import *  # noqa: F403

__getattr__, __dir__ = publish_imports(globals())
