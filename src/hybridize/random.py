"""Random tensors. A seed gives the same draws imperatively and in a graph, on any thread count."""

from hybridize._array.generator import Generator, default_generator
from hybridize._array.random import (
    bernoulli,
    categorical,
    get_state,
    manual_seed,
    multinomial,
    normal,
    permutation,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
    set_state,
    uniform,
)

__all__ = [
    "Generator",
    "bernoulli",
    "categorical",
    "default_generator",
    "get_state",
    "manual_seed",
    "multinomial",
    "normal",
    "permutation",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "seed",
    "set_state",
    "uniform",
]

seed = manual_seed
