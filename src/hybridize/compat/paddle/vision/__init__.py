"""`paddle.vision`."""

from hybridize.compat._common import module_getattr
from hybridize.compat.paddle.vision import models, ops, transforms
from hybridize.compat.paddle.vision.models import *  # noqa: F403

__all__ = ["models", "ops", "transforms"]
__all__ += models.__all__
__getattr__ = module_getattr(__name__)
