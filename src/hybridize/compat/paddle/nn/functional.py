"""`paddle.nn.functional`."""

from hybridize.compat._common import publish_imports
from hybridize.compat.paddle.nn._activations import *  # noqa: F403
from hybridize.compat.paddle.nn._images import *  # noqa: F403
from hybridize.compat.paddle.nn._losses import *  # noqa: F403
from hybridize.compat.paddle.nn._normalizing import *  # noqa: F403
from hybridize.compat.paddle.nn._windows import *  # noqa: F403

__getattr__, __dir__ = publish_imports(globals())
