"""Many independent loops as one launch, whose tasks are those of each loop in turn.

After the number of threads, its arguments are the number of loops; for each, room for the number of
tasks up to its last; for each, where its record is; and the records. A record is the loop's function
and its own arguments.
"""

from __future__ import annotations

import functools
from typing import Any

from hybridize._compiler.schedule import Kernel
from hybridize._cpu.codegen import units
from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._cpu.kernels.base import Code, Launch
from hybridize._cpu.kernels.loops import loop_code
from hybridize._cpu.runtime import pool
from hybridize._cpu.target import Target


@functools.cache
def _dispatcher(target: Target) -> units.Unit:
    b = Builder(pool.KERNEL_PARAMETERS, "i64")
    words, task, workspace = b.parameters
    count, ends = b.load(words.at(1)), words.at(2)

    def record(loop: Val) -> Val:
        return words.at(b.load(ends.at(count + loop)))

    def run(loop: Val, own_task: Val | int) -> Val:
        return b.call(b.load(record(loop), "ptr"), "i64", record(loop).at(1), own_task, workspace)

    def first_task(loop: Val) -> Val:
        return b.select(loop.eq(0), 0, b.load(ends.at(loop - 1)))

    with b.when(task < 0):
        most = b.variable(0)
        with b.loop(0, count) as loop:
            b.store(b.load(words), record(loop).at(1))
            tasks = run(loop, -1)
            most.set(b.most(most.get(), tasks))
            b.store(first_task(loop) + tasks, ends.at(loop))
        # Loops that are all too small to share out are not worth waking the other threads for.
        with b.when(most.get() > 1):
            b.finish(first_task(count))
        with b.loop(0, count) as loop, b.when(b.load(ends.at(loop)) > first_task(loop)):
            run(loop, 0)
        b.finish(0)
    with b.loop(0, count) as loop, b.when(task < b.load(ends.at(loop))):
        b.finish(run(loop, task - first_task(loop)))
    b.finish(0)
    return units.function_unit(target, b)


def group_code(target: Target, kernel: Kernel) -> Code:
    codes = [loop_code(target, member) for member in kernel.members]
    launches = [launch for code in codes for launch in code.launches]
    places, records = [], list[Any]()
    for launch in launches:
        places.append(2 + 2 * len(launches) + len(records))
        records += [launch.unit, 0, *launch.arguments]
    arguments = [len(launches), *[0] * len(launches), *places, *records]
    flops = sum(code.flops for code in codes)
    return Code(f"{len(codes)} elementwise loops", [Launch(_dispatcher(target), arguments)], flops)
