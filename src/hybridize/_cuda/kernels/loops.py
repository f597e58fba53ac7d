"""Kernels in which each point is computed on its own: loops, and groups of them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext

from hybridize._compiler.program import KernelProgram, work
from hybridize._compiler.schedule import Kernel
from hybridize._cuda.kernels.programs import Evaluation, spread
from hybridize._cuda.kernels.writer import Code, Launch, Writer
from hybridize._ir import Dim, sizes

# The points of one program. With eight warps, each thread has one vector of four.
BLOCK, WARPS = 1024, 8
MOST_LOOPS = 16  # in one launch: each adds to the time that compiling takes


def loop_code(kernel: Kernel) -> Code:
    programs = [program for member in kernel.members or [kernel] for program in member.programs]
    programs = [program for program in programs if program.stores and 0 not in program.domain]
    batches = (programs[at : at + MOST_LOOPS] for at in range(0, len(programs), MOST_LOOPS))
    algorithm = f"{len(programs)} loops" if kernel.members else "loop"
    return Code(algorithm, [_side_by_side(batch) for batch in batches], work(programs))


def _side_by_side(programs: Sequence[KernelProgram]) -> Launch:
    """One launch, in which each loop has a range of the grid."""
    w = Writer()
    first: Dim = 0
    for program in programs:
        count = sizes.product(program.domain)
        end = first + sizes.ceil_div(count, BLOCK)
        is_mine = len(programs) > 1 and f"({w.program} >= {w.size(first)})"
        with w.block(f"if {is_mine} & ({w.program} < {w.size(end)})") if is_mine else nullcontext():
            block = w.program if first == 0 else f"({w.program} - {w.size(first)})"
            flat = w.span(f"{block} * {BLOCK}", 1 if count == 1 else BLOCK, w.size(count))
            axes = range(len(program.domain))
            point = spread(w, flat, program.domain, axes, program.accesses())
            Evaluation(w, program, point).store(program.stores, [flat])
        first = end
    return w.launch(first, WARPS if any(program.domain for program in programs) else 1)
