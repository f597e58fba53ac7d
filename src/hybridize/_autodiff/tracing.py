"""A trace inside which gradients can be taken."""

from hybridize._ops.trace import Trace


class GradientTrace(Trace):
    """Supports `backward()`, `hz.grad` and `.grad` while the graph is being built."""
