"""The version, which saved files record."""

__version__ = "0.1.0"
