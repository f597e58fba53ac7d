"""`hz.data` under PyTorch's path."""

from typing import TYPE_CHECKING

from hybridize._namespace import publish

if TYPE_CHECKING:
    from hybridize.data import BatchSampler as BatchSampler
    from hybridize.data import ConcatDataset as ConcatDataset
    from hybridize.data import DataLoader as DataLoader
    from hybridize.data import Dataset as Dataset
    from hybridize.data import IterableDataset as IterableDataset
    from hybridize.data import RandomSampler as RandomSampler
    from hybridize.data import Sampler as Sampler
    from hybridize.data import SequentialSampler as SequentialSampler
    from hybridize.data import Subset as Subset
    from hybridize.data import SubsetRandomSampler as SubsetRandomSampler
    from hybridize.data import TensorDataset as TensorDataset
    from hybridize.data import WeightedRandomSampler as WeightedRandomSampler
    from hybridize.data import default_collate as default_collate
    from hybridize.data import random_split as random_split
    from hybridize.distributed import DistributedSampler as DistributedSampler
    from hybridize.utils.data import dataloader as dataloader
    from hybridize.utils.data import dataset as dataset
    from hybridize.utils.data import distributed as distributed
    from hybridize.utils.data import sampler as sampler

publish(globals(), {"get_worker_info": "Workers are threads that share one dataset. Leave it out."})
