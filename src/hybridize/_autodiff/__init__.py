"""Reverse mode on graphs, by the gradient rules that eager mode uses."""
