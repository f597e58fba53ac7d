"""`paddle.distributed`, for one process: a collective leaves its tensor as it is."""

from __future__ import annotations

import enum
import os
from typing import Any

import hybridize as hz
from hybridize._errors import UnsupportedError
from hybridize.compat._common import only, publish
from hybridize.compat._namespaces import ignored, lacking, namespace
from hybridize.compat.paddle.nn._layer import Layer

ReduceOp = enum.Enum("ReduceOp", "SUM MAX MIN PROD AVG")


def get_world_size(group: Any = None) -> int:
    """Raises in one of several processes, which would otherwise each train alone."""
    count = max(int(os.environ.get("PADDLE_TRAINERS_NUM", "1")), hz.distributed.world_size())
    if count > 1:
        raise UnsupportedError(
            f"hybridize's paddle.distributed has one process, but this is one of {count}. "
            "Run the script alone, or use hz.distributed."
        )
    return count


def get_rank(group: Any = None) -> int:
    return get_world_size() - 1


def is_initialized() -> bool:
    return False


def init_parallel_env() -> None:
    get_world_size()


def barrier(group: Any = None) -> None:
    get_world_size()


def all_reduce(
    tensor: Any, op: Any = ReduceOp.SUM, group: Any = None, sync_op: bool = True
) -> None:
    get_world_size()


def broadcast(tensor: Any, src: int, group: Any = None, sync_op: bool = True) -> None:
    only("broadcast", "src", src, get_rank())


def all_gather(
    tensor_list: list[Any], tensor: Any, group: Any = None, sync_op: bool = True
) -> None:
    tensor_list[:] = [tensor.detach() for _ in range(get_world_size())]


def spawn(func: Any, args: Any = (), nprocs: int = -1) -> None:
    only("spawn", "nprocs", nprocs, -1, 1)
    func(*args)


class ParallelEnv:
    device_id = dev_id = 0

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()


class DataParallel(Layer):
    """Its state has the keys of the layer inside."""

    def __init__(self, layers: Any, *communication: Any, **named_communication: Any) -> None:
        get_world_size()
        self._layers = layers

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    def state_dict(self, **options: Any) -> Any:
        return self._layers.state_dict(**options)

    def _load(self, given: Any) -> Any:
        return self._layers._load(given)


def _recompute(
    function: Any,
    *args: Any,
    preserve_rng_state: bool = True,
    use_reentrant: bool = True,
    **kwargs: Any,
) -> Any:
    """The result and the gradients are the same. No memory is saved."""
    return function(*args, **kwargs)


__path__: list[str] = []  # so that `fleet` can be imported from below it
fleet = namespace(
    "paddle.distributed.fleet",
    utils=namespace(
        "paddle.distributed.fleet.utils",
        recompute=_recompute,
        hybrid_parallel_util=namespace(
            "paddle.distributed.fleet.utils.hybrid_parallel_util",
            fused_allreduce_gradients=ignored,
        ),
    ),
    **lacking(
        "paddle.distributed.fleet",
        "DistributedStrategy distributed_model distributed_optimizer init",
    ),
)

__getattr__, __dir__ = publish(globals(), also="fleet")
