"""Data-parallel training on MPI. Start the script with `mpiexec -n 4 python train.py`.

Without `mpiexec` there is one rank, and the same script runs without MPI.
"""

from hybridize._namespace import publish
from hybridize.distributed._checkpoint import load_checkpoint, save_checkpoint
from hybridize.distributed._collectives import all_reduce, average_gradients, broadcast_parameters
from hybridize.distributed._sharding import DistributedSampler, shard
from hybridize.distributed._world import DistributedError, barrier, rank, world_size

__all__ = [
    "DistributedError",
    "DistributedSampler",
    "all_reduce",
    "average_gradients",
    "barrier",
    "broadcast_parameters",
    "load_checkpoint",
    "rank",
    "save_checkpoint",
    "shard",
    "world_size",
]
publish(
    globals(),
    {
        "get_rank": "Use rank().",
        "get_world_size": "Use world_size().",
        "(init|destroy)_process_group": "Leave it out: the first call joins the job.",
    },
)
