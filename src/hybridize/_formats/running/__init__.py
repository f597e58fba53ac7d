"""Calling a `Model`."""
