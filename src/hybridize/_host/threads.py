"""How many threads native code uses."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

from hybridize._errors import ArgumentError

MOST_THREADS = 256
chosen = 0  # until it is first set or asked for


def _quota(root: Path = Path("/sys/fs/cgroup")) -> float:
    """The cores that the control groups of this process allow, in version 2 or 1."""
    folders, limits = [root], [math.inf]
    with contextlib.suppress(OSError, IndexError):
        own = Path(Path("/proc/self/cgroup").read_text().split("0::/")[1].splitlines()[0])
        folders += [root / part for part in (own, *own.parents)]
    files = [[folder / "cpu.max"] for folder in folders]
    files.append([root / "cpu/cpu.cfs_quota_us", root / "cpu/cpu.cfs_period_us"])
    for paths in files:
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join(path.read_text() for path in paths).split())
            limits += [quota / period] if quota > 0 else []
    return min(limits)


def available_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max(1, math.floor(min(allowed or 1, _quota(), MOST_THREADS)))


def set_num_threads(count: int) -> None:
    """Use this many threads for native code from the next call on."""
    global chosen
    if not hasattr(count, "__index__") or not 1 <= count <= MOST_THREADS:
        raise ArgumentError(f"The number of threads must be 1 to {MOST_THREADS}, not {count!r}.")
    chosen = int(count)


def get_num_threads() -> int:
    """The number set, else `HYBRIDIZE_THREADS`, else the cores that this process may use."""
    if not chosen:
        text = os.environ.get("HYBRIDIZE_THREADS", "").strip()
        if text and not text.isdecimal():
            raise ArgumentError(f"HYBRIDIZE_THREADS must be a number of threads, not {text!r}.")
        set_num_threads(int(text) if text else available_cores())
    return chosen
