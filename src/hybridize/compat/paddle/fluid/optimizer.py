"""`fluid.optimizer`: the same optimisers, with fluid's names for their arguments."""

from __future__ import annotations

import inspect
from typing import Any

from hybridize.compat._common import defined_in, module_hooks, unknown_argument
from hybridize.compat.paddle import optimizer

_RENAMED = {"parameters": "parameter_list", "weight_decay": "regularization"}


def _renamed(kind: Any) -> Any:
    ours = {_RENAMED.get(name, name): name for name in inspect.signature(kind).parameters}

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        for name in kwargs.keys() - ours:
            raise unknown_argument(kind.__name__, name, ours)
        kind.__init__(self, *args, **{ours[name]: value for name, value in kwargs.items()})

    return type(kind.__name__, (kind,), {"__init__": __init__, "__module__": __name__})


SGD, Momentum, Adam = map(_renamed, (optimizer.SGD, optimizer.Momentum, optimizer.Adam))
Adagrad, RMSProp = map(_renamed, (optimizer.Adagrad, optimizer.RMSProp))
SGDOptimizer, MomentumOptimizer, AdamOptimizer = SGD, Momentum, Adam
AdagradOptimizer, RMSPropOptimizer = Adagrad, RMSProp


__all__ = defined_in(globals())
__getattr__, __dir__ = module_hooks(__name__)
