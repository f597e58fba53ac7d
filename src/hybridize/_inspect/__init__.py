"""Showing what the compiler did: reports, pictures, profiles and checks."""

from hybridize._inspect.explaining import explain

__all__ = ["explain"]
