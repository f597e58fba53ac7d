"""`paddle.optimizer`."""

from hybridize.compat._common import module_hooks
from hybridize.compat.paddle.optimizer import lr
from hybridize.compat.paddle.optimizer._optimizers import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    Momentum,
    Optimizer,
    RMSProp,
)

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
__getattr__, __dir__ = module_hooks(__name__)
