"""Datasets, samplers, image transforms and the loader that turns them into batches."""

from hybridize._namespace import publish
from hybridize.data import transforms
from hybridize.data._collate import default_collate
from hybridize.data._datasets import (
    ConcatDataset,
    Dataset,
    ImageFolder,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from hybridize.data._images import preprocess_image, read_image
from hybridize.data._loader import DataLoader
from hybridize.data._randomness import numpy_generator
from hybridize.data._samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "BatchSampler",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "ImageFolder",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "numpy_generator",
    "preprocess_image",
    "random_split",
    "read_image",
    "transforms",
]
publish(globals(), {"DistributedSampler|distributed": "Use hz.distributed.DistributedSampler."})
