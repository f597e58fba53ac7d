"""The rows of the table, by kind. Importing the package fills the table."""

from hybridize._torch.operators import arithmetic, basics  # noqa: F401
