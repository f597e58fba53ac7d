"""Interleaved timing, and the machine's arithmetic peak."""

import ctypes
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import hybridize as hz
from hybridize._cpu.codegen import units
from hybridize._cpu.codegen.builder import Builder
from hybridize._cpu.target import host_target

OURS = "hybridize"
THREADS = hz.get_num_threads()
ROUNDS = 11
ROUND_SECONDS = 0.3
SETTLE_SECONDS = 0.25  # for the last contender's threads to stop spinning


def require_agreement(outputs, tolerance):
    """Each contender's output must be ours, to within `tolerance` of its scale."""
    ours = np.asarray(outputs[OURS], np.float64)
    for name, output in outputs.items():
        error = np.abs(np.asarray(output, np.float64) - ours).max() / np.abs(ours).max()
        if not error <= tolerance:
            raise SystemExit(f"{name} differs from {OURS} by {error:.2g} of the output's scale")


def one_round(call):
    time.sleep(SETTLE_SECONDS)
    start = time.perf_counter()
    call()
    batch = max(1, int(2e-4 / (time.perf_counter() - start)))
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        times.append((time.perf_counter() - start) / batch)
    return statistics.median(times)


def interleave(contenders, measure=one_round, rounds=ROUNDS):
    """Each contender's seconds in each round."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            times[name].append(measure(call))
    return times


def race(contenders, tolerance=1e-3, rounds=ROUNDS):
    require_agreement({name: call() for name, call in contenders.items()}, tolerance)
    return interleave(contenders, rounds=rounds)


def speeds(ours, others):
    """Our speed in each round, against the contender whose median time is the least."""
    fastest = min(others, key=statistics.median)
    return [theirs / mine for theirs, mine in zip(fastest, ours, strict=True)]


def speed_text(ratios):
    return f"**{statistics.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


class Traffic(int):
    """A row's work as bytes read from memory, where others count operations."""


def peak_bandwidth():
    """Bytes a second, from every core reading its own large array."""
    arrays, best = [np.ones(1 << 27, np.float32) for _ in range(THREADS)], float("inf")
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(7):
            start = time.perf_counter()
            list(pool.map(np.max, arrays))
            best = min(best, time.perf_counter() - start)
    return sum(array.nbytes for array in arrays) / best


def peak_flops():
    """float32 operations a second, from independent multiply-adds on every core."""
    target, chains, trips = host_target(), 12, 20_000_000
    b, lanes = Builder(["float"], "float"), target.vector_bytes // 4
    x = b.splat(b.parameters[0], lanes)
    totals = [b.variable(x + float(n)) for n in range(chains)]
    with b.loop(0, trips):
        for total in totals:
            total.set(b.fma(x, x, total.get()))
    total = sum(total.get() for total in totals)
    b.finish(b.call(f"llvm.vector.reduce.fmax.{total.suffix}", "float", total))
    unit = units.function_unit(target, b)
    loaded = units.load(unit)
    spin = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(loaded.addresses[unit.exports[0]])
    best = float("inf")
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(spin, [0.5] * THREADS))
            best = min(best, time.perf_counter() - start)
    return 2 * THREADS * chains * lanes * trips / best
