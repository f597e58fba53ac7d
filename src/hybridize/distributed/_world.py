"""The ranks of the job: joining them, keeping them in step, and ending them together."""

from __future__ import annotations

import atexit
import functools
import os
import signal
import sys
import zlib
from typing import Any

import numpy as np

from hybridize._errors import HybridizeError
from hybridize._host import threads
from hybridize._marks import trusted
from hybridize._ops.op import Array

# What the launchers of MPICH, Open MPI and Slurm tell a process about the job's size.
_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_LEAVING = -1


class DistributedError(HybridizeError, RuntimeError):
    """The ranks of a job cannot work together."""


class World:
    """The ranks of an MPI job."""

    def __init__(self, mpi: Any) -> None:
        self._mpi = mpi
        # A communicator of our own keeps our messages apart from the user's.
        self._comm = mpi.COMM_WORLD.Dup()
        self.rank, self.size = self._comm.rank, self._comm.size
        self._departed: list[int] = []
        self._share_cores()
        self._report_error, sys.excepthook = sys.excepthook, self._abort
        atexit.register(self._leave)

    def _share_cores(self) -> None:
        mine = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        host = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        sharers = sum(bool(mine & theirs) for theirs in host.allgather(mine))
        host.Free()
        if not os.environ.get("HYBRIDIZE_THREADS"):
            threads.set_num_threads(max(1, threads.get_num_threads() // sharers))

    def _abort(self, *exception: Any) -> None:
        """End the job on an uncaught error, since the other ranks would wait for ever."""
        try:
            print(f"Rank {self.rank} of {self.size} failed:", file=sys.stderr)
            self._report_error(*exception)
            sys.stderr.flush()
            sys.stdout.flush()
        finally:
            self._comm.Abort(1)

    def _leave(self) -> None:
        if not self._departed and not self._mpi.Is_finalized():
            self._exchange(_LEAVING)

    def _exchange(self, code: int) -> Array:
        codes = np.empty(self.size, np.int64)
        self._comm.Allgather(np.array([code], np.int64), codes)
        return codes

    def meet(self, purpose: str) -> None:
        """Wait for all ranks. Raises if one has ended, or came for something else.

        Every collective starts here, which turns a hang or a mixed-up message into an error.
        """
        if not self._departed:
            codes = self._exchange(zlib.crc32(purpose.encode()))
            self._departed = np.flatnonzero(codes == _LEAVING).tolist()
        if self._departed:
            raise DistributedError(
                f"Rank {self._departed[0]} ended while rank {self.rank} waited for it. "
                "Every rank must take the same number of steps."
            )
        if (codes != codes[0]).any():
            raise DistributedError(
                f"The ranks are out of step: rank {self.rank} is at {purpose:.200}, and another is "
                "not. Every rank must make the same calls, with the same shapes, in the same order."
            )

    def reduce(self, buffer: Array, kind: str) -> None:
        """Replace a vector by the "sum", "max" or "min" of all the ranks' vectors."""
        self.meet(f"the {kind} of {buffer.size} {buffer.dtype} values")
        self._comm.Allreduce(self._mpi.IN_PLACE, buffer, getattr(self._mpi, kind.upper()))

    def broadcast(self, array: Array, root: int, name: str) -> Array:
        self.meet(f"the broadcast of {name}, {array.dtype} of shape {array.shape}, from {root}")
        copy = np.array(array, order="C")
        self._comm.Bcast(copy.reshape(-1).view(np.uint8), root)
        return copy

    def gather(self, value: Any, name: str) -> list[Any]:
        self.meet(f"the gathering of {name}")
        return list(self._comm.allgather(value))


def end_job_on_early_error() -> None:
    """Make an uncaught error end the job even before this rank has joined it.

    MPICH's launcher takes no notice when such a rank exits, whatever its status, and the others
    wait for it for ever. It does end the job when a rank dies of a signal.
    """
    report_error = sys.excepthook

    def report_and_die(*exception: Any) -> None:
        report_error(*exception)
        if not current.cache_info().currsize:
            sys.stderr.flush()
            sys.stdout.flush()
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = report_and_die


@functools.cache
def current() -> World | None:
    """The job, which the first call joins, or None for a process on its own."""
    announced = max(int(os.environ.get(name) or 1) for name in _SIZE_VARIABLES)
    if announced == 1 and "PMIX_RANK" not in os.environ:
        return None
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DistributedError(
            f'This job needs MPI ({error}). Install it with: pip install "hybridize[mpi]"'
        ) from None
    if MPI.COMM_WORLD.size < announced:
        raise DistributedError(
            f"{announced} ranks were started, but MPI sees {MPI.COMM_WORLD.size}. "
            "Use the mpiexec of the MPI library that mpi4py loads."
        )
    return World(MPI) if MPI.COMM_WORLD.size > 1 else None


@trusted
def rank() -> int:
    """This process's number, from 0."""
    world = current()
    return 0 if world is None else int(world.rank)


@trusted
def world_size() -> int:
    """How many processes the job has."""
    world = current()
    return 1 if world is None else int(world.size)


def barrier() -> None:
    """Wait until every rank has come here."""
    if world := current():
        world.meet("a barrier")
