"""Which GPUs there are. `HYBRIDIZE_CUDA` chooses the interpreter, or what reports compile for."""

from __future__ import annotations

import functools
import importlib.util
import os
import re

from hybridize._cuda.compiling import missing_extra, triton_version
from hybridize._cuda.device import Device
from hybridize._errors import ArgumentError, UnsupportedError

_USUAL_ARCHITECTURE = 80


def _setting() -> str:
    setting = os.environ.get("HYBRIDIZE_CUDA", "")
    if not re.fullmatch(r"|interpret|sm_\d+", setting):
        raise ArgumentError(
            f"HYBRIDIZE_CUDA is 'interpret' or an architecture such as 'sm_90', not {setting!r}."
        )
    return setting


def is_interpreting() -> bool:
    return _setting() == "interpret"


def device_count() -> int:
    """At least 1, or an error that says why there is none."""
    triton_version()
    if is_interpreting():
        return 1
    if not (importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")):
        raise missing_extra("cuda-bindings")
    from hybridize._cuda import driver

    return driver.device_count()


def find_device(index: int) -> Device:
    return _device(index, is_interpreting())


@functools.cache
def _device(index: int, interprets: bool) -> Device:
    if index >= (count := device_count()):
        raise UnsupportedError(
            f"There is no device 'cuda:{index}'. The last is 'cuda:{count - 1}'."
        )
    if interprets:
        from hybridize._cuda.interpreter import Interpreter

        return Interpreter(_USUAL_ARCHITECTURE)
    from hybridize._cuda.driver import Driver

    return Driver(index)


def architecture(index: int) -> int:
    """What a report describes. Code that runs is always compiled for its own device."""
    if _setting().startswith("sm_"):
        return int(_setting().removeprefix("sm_"))
    try:
        return find_device(index).architecture
    except UnsupportedError:
        return _USUAL_ARCHITECTURE
