"""Showing what the compiler did: reports, pictures, profiles and checks."""

from hybridize._inspect.compiling import compile_options
from hybridize._inspect.explaining import explain
from hybridize._inspect.non_finite import detect_nan
from hybridize._inspect.profiling import profile
from hybridize._inspect.verifying import verify

__all__ = ["compile_options", "detect_nan", "explain", "profile", "verify"]
