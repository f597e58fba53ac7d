"""Optimisers and learning-rate schedules, with PyTorch's names, defaults and values."""

from hybridize import _marks
from hybridize._namespace import publish
from hybridize.optim import lr_scheduler
from hybridize.optim._algorithms import SGD, Adagrad, Adam, AdamW, RMSprop
from hybridize.optim._optimizer import Optimizer

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop", "lr_scheduler"]
publish(globals(), {"[A-Z].*": "Use one of those that dir() lists, or subclass Optimizer."})

_marks.STATEFUL_MODULES.add(__name__)
