"""The rows of the table, by kind. Importing the package fills the table."""

from hybridize._torch.operators import (  # noqa: F401
    activations,
    arithmetic,
    basics,
    draws,
    factories,
    gathering,
    images,
    indexing,
    joining,
    layers,
    logic,
    norms,
    products,
    reducing,
    running,
    shapes,
    sharing,
    sorting,
    special,
    unary,
)
