"""`paddle.vision`."""

from hybridize.compat._common import module_hooks
from hybridize.compat.paddle.vision import models, ops, transforms
from hybridize.compat.paddle.vision.models import *  # noqa: F403

__all__ = ["models", "ops", "transforms"]
__all__ += models.__all__
__getattr__, __dir__ = module_hooks(__name__)
