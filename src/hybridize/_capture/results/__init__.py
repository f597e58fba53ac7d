"""What a run hands back to Python: its result, its effects, and calls of `hz.eager` functions."""
