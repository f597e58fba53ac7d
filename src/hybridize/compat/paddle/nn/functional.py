"""`paddle.nn.functional`."""

from hybridize.compat._common import module_hooks
from hybridize.compat.paddle.nn import _activations, _images, _losses, _normalizing, _windows
from hybridize.compat.paddle.nn._activations import *  # noqa: F403
from hybridize.compat.paddle.nn._images import *  # noqa: F403
from hybridize.compat.paddle.nn._losses import *  # noqa: F403
from hybridize.compat.paddle.nn._normalizing import *  # noqa: F403
from hybridize.compat.paddle.nn._windows import *  # noqa: F403

__all__ = [*_activations.__all__, *_images.__all__, *_losses.__all__]
__all__ += [*_normalizing.__all__, *_windows.__all__]
__getattr__, __dir__ = module_hooks(__name__)
