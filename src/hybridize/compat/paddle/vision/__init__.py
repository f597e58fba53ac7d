"""`paddle.vision`."""

# ruff: noqa: F401
from hybridize.compat._common import publish_imports
from hybridize.compat.paddle.vision import datasets, image, models, ops, transforms
from hybridize.compat.paddle.vision.image import *  # noqa: F403
from hybridize.compat.paddle.vision.models import *  # noqa: F403

__getattr__, __dir__ = publish_imports(globals())
