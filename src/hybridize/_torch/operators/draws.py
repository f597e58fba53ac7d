"""Random draws. They follow PyTorch's distributions, and are not its numbers."""

from __future__ import annotations

from hybridize._array import random
from hybridize._torch.operators.factories import add_filler
from hybridize._torch.table import Memory, add_row

add_filler("rand", lambda shape, dtype: random.rand(shape, dtype=dtype))
add_filler("randn", lambda shape, dtype: random.randn(shape, dtype=dtype))
add_row(
    "multinomial",
    lambda input, num_samples, replacement=False: random.multinomial(
        input, num_samples, replacement
    ),
    Memory.CONTIGUOUS,
)
