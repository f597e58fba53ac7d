"""The `.hz` format, which docs/hz-format.md describes."""
