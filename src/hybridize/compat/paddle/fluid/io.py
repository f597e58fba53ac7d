"""`fluid.io`. A model is a folder."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from hybridize.compat._common import publish
from hybridize.compat.paddle._devices import _name_of
from hybridize.compat.paddle.static import _storing
from hybridize.compat.paddle.static._programs import unwrapped
from hybridize.static._program import listed


def save_inference_model(
    dirname: Any,
    feeded_var_names: Any,
    target_vars: Any,
    executor: Any,
    main_program: Any = None,
    model_filename: Any = None,
    params_filename: Any = None,
) -> Any:
    """Write `dirname/__model__.hz`, which holds the weights too."""
    prefix = os.path.join(dirname, model_filename or "__model__")
    _storing.save_inference_model(prefix, feeded_var_names, target_vars, program=main_program)
    return [variable.name for variable in listed(target_vars)]


def load_inference_model(
    dirname: Any, executor: Any, model_filename: Any = None, params_filename: Any = None
) -> Any:
    return _storing.load_inference_model(
        dirname, model_filename=model_filename or "__model__", params_filename=params_filename
    )


def save_params(
    executor: Any, dirname: Any, main_program: Any = None, filename: Any = None
) -> None:
    _storing.save(main_program, os.path.join(dirname, filename or "params"))


def load_params(
    executor: Any, dirname: Any, main_program: Any = None, filename: Any = None
) -> None:
    _storing.load(main_program, os.path.join(dirname, filename or "params"))


class DataFeeder:
    """Turns a list of samples into a feed."""

    def __init__(self, feed_list: Any, place: Any, program: Any = None) -> None:
        _name_of(place)
        self._variables = [
            unwrapped(program).var(v) if isinstance(v, str) else v for v in feed_list
        ]

    def feed(self, iterable: Any) -> Any:
        columns = zip(self._variables, zip(*iterable, strict=True), strict=True)
        arrays = [(variable, np.array(column, variable.dtype)) for variable, column in columns]
        return {
            v.name: array.reshape(len(array), *v.shape[1:]) if -1 not in v.shape[1:] else array
            for v, array in arrays
        }


__getattr__, __dir__ = publish(globals())
