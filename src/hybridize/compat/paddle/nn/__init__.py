"""`paddle.nn`."""

# ruff: noqa: F401
from hybridize.compat._common import publish_imports
from hybridize.compat._namespaces import namespace as _namespace
from hybridize.compat.paddle.nn import _attention, functional, initializer
from hybridize.compat.paddle.nn._attention import *  # noqa: F403
from hybridize.compat.paddle.nn._clipping import *  # noqa: F403
from hybridize.compat.paddle.nn._containers import LayerDict, LayerList, ParameterList, Sequential
from hybridize.compat.paddle.nn._layer import Layer
from hybridize.compat.paddle.nn._recurrent import *  # noqa: F403
from hybridize.compat.paddle.nn._stateless import *  # noqa: F403
from hybridize.compat.paddle.nn._weighted import *  # noqa: F403

layer = _namespace(
    "paddle.nn.layer",
    Layer=Layer,
    layers=_namespace("paddle.nn.layer.layers", Layer=Layer),
    transformer=_attention,
)
loss = _namespace(
    "paddle.nn.loss", **{name: item for name, item in globals().items() if name.endswith("Loss")}
)

__getattr__, __dir__ = publish_imports(globals())
