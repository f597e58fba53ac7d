"""Reverse mode on graphs, by the gradient rules that eager mode uses."""

from hybridize._marks import trust_module

trust_module(__name__)
