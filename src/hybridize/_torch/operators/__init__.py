"""The rows of the table, by kind. Importing the package fills the table."""

from hybridize._marks import trust_module
from hybridize._torch.operators import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    basics,
    diagonals,
    draws,
    factories,
    gathering,
    grouped,
    images,
    indexing,
    joining,
    layers,
    logic,
    losses,
    norms,
    parts,
    products,
    recurrent,
    reducing,
    running,
    shapes,
    sharing,
    sorting,
    special,
    unary,
)

trust_module(__name__)
