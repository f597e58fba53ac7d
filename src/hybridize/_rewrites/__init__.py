"""Changes to graphs that both differentiation and the compiler make."""

from hybridize._marks import trust_module

trust_module(__name__)
