"""One checkpoint for a whole job, with what each rank holds for itself."""

from __future__ import annotations

from typing import Any

from hybridize import random
from hybridize._errors import ArgumentError
from hybridize._files import PathLike
from hybridize._ops.mode import no_grad
from hybridize.distributed import _world
from hybridize.optim import _checkpoint

_RANKS = "hybridize.ranks"


def save_checkpoint(
    path: PathLike,
    model: Any,
    optimizer: Any = None,
    scheduler: Any = None,
    *,
    loader: Any = None,
    **extra: Any,
) -> None:
    """`hz.save_checkpoint` for a job. Every rank calls it, and rank 0 writes the file."""
    if world := _world.current():
        own = {"random": random.get_state(), "buffers": dict(model.named_buffers())}
        own["loader"] = None if loader is None else loader.state_dict()
        extra[_RANKS] = world.gather(own, "a checkpoint")
    if _world.rank() == 0:
        _checkpoint.save_checkpoint(path, model, optimizer, scheduler, loader=loader, **extra)
    _world.barrier()


def load_checkpoint(
    path: PathLike, model: Any, optimizer: Any = None, scheduler: Any = None, *, loader: Any = None
) -> dict[str, Any]:
    """`hz.load_checkpoint` on each rank, with its own random state, buffers and loader position.

    A job of another size gives every rank those of rank 0, and can only resume between epochs.
    """
    extra = _checkpoint.load_checkpoint(path, model, optimizer, scheduler, loader=loader)
    ranks = extra.pop(_RANKS, [None])
    if len(ranks) != _world.world_size():
        if loader is not None and loader.state_dict()["epoch"]:
            raise ArgumentError(
                f"{path} was saved within an epoch on {len(ranks)} ranks. Resume on as many, or "
                "leave out the loader to start the epoch again."
            )
    elif own := ranks[_world.rank()]:
        random.set_state(own["random"])
        with no_grad():
            for name, buffer in model.named_buffers():
                buffer._assign(own["buffers"][name])
        if loader is not None:
            loader.load_state_dict(own["loader"])
    return extra
