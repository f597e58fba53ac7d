"""Data loading and recomputation, under the paths that they have in `torch.utils`."""

from typing import TYPE_CHECKING

from hybridize._namespace import publish

if TYPE_CHECKING:
    from hybridize.utils import checkpoint as checkpoint
    from hybridize.utils import data as data

publish(globals())
