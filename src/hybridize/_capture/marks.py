"""The marks that layers use, which live below every package that marks itself."""

from hybridize._marks import changing, guarded, trusted
from hybridize._ops.mode import outside_graph

__all__ = ["changing", "guarded", "outside_graph", "trusted"]
