"""The sampler for several ranks, under PyTorch's path."""

from hybridize.distributed import DistributedSampler

__all__ = ["DistributedSampler"]
