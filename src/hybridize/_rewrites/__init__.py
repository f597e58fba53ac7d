"""Changes to graphs that both differentiation and the compiler make."""
