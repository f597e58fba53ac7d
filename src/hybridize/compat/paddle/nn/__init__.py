"""`paddle.nn`."""

from hybridize.compat._common import module_hooks
from hybridize.compat.paddle.nn import (
    _attention,
    _clipping,
    _recurrent,
    _stateless,
    _weighted,
    functional,
    initializer,
)
from hybridize.compat.paddle.nn._attention import *  # noqa: F403
from hybridize.compat.paddle.nn._clipping import *  # noqa: F403
from hybridize.compat.paddle.nn._containers import LayerDict, LayerList, ParameterList, Sequential
from hybridize.compat.paddle.nn._layer import Layer
from hybridize.compat.paddle.nn._recurrent import *  # noqa: F403
from hybridize.compat.paddle.nn._stateless import *  # noqa: F403
from hybridize.compat.paddle.nn._weighted import *  # noqa: F403

__all__ = [
    "Layer",
    "LayerDict",
    "LayerList",
    "ParameterList",
    "Sequential",
    "functional",
    "initializer",
]
for _module in (_attention, _clipping, _recurrent, _stateless, _weighted):
    __all__ += _module.__all__
__getattr__, __dir__ = module_hooks(__name__)
