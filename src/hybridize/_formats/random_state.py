"""The one tensor that graphs use and files do not hold."""

from hybridize._array.generator import default_generator
from hybridize._ops import Tensor


def random_state() -> Tensor:
    """The process's random state, so that `manual_seed` governs loaded models too."""
    return default_generator._state
