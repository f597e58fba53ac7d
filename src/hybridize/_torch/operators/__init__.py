"""The rows of the table, by kind. Importing the package fills the table."""

from hybridize._torch.operators import (  # noqa: F401
    activations,
    arithmetic,
    basics,
    gathering,
    images,
    indexing,
    joining,
    layers,
    shapes,
)
