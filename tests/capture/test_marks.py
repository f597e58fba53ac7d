"""Capture treats code by its marks, wherever that code lives and whatever it is called."""

import copy
import types

import pytest

import hybridize as hz
from hybridize import _marks

SOURCE = """
import time
from hybridize._marks import interpreted

def native(x):
    time.time()
    return x + 1

@interpreted
def outer(x):
    def inner():
        return time.time()
    return inner
"""


def module_named(name):
    module = types.ModuleType(name)
    exec(SOURCE, vars(module))
    return module


@pytest.fixture
def trusted_package(monkeypatch):
    monkeypatch.setattr(_marks, "TRUSTED_MODULES", copy.copy(_marks.TRUSTED_MODULES))
    _marks.TRUSTED_MODULES.add("elsewhere")


def test_a_package_that_marks_itself_is_called_natively(trusted_package, evaluated):
    assert hz.to_static(module_named("elsewhere.inner").native)(hz.ones(())).item() == 2
    with pytest.raises(hz.CaptureError, match="only once"):
        hz.to_static(module_named("elsewhere_too").native)(hz.ones(()))


def test_what_an_interpreted_function_defines_is_interpreted_too(trusted_package, evaluated):
    with pytest.raises(hz.CaptureError, match="only once"):
        hz.to_static(module_named("elsewhere").outer(None))()
