"""The native thread pool.

A kernel is `i64 kernel(arguments, task, workspace)`; asked for task -1, it returns its number of
tasks. The workspace is the running thread's own, for buffers that are too large for a stack.

Each thread drains its own run of tasks, which keeps data in its cache from one kernel to the next,
and then takes from the others, so a core that is busy elsewhere costs little. Idle workers spin
briefly and then sleep. While one caller has the pool, others run their tasks alone.
"""

from __future__ import annotations

from hybridize._cpu.codegen.builder import Builder, Val
from hybridize._cpu.target import Target
from hybridize._host.threads import MOST_THREADS

KERNEL_PARAMETERS = ("ptr", "i64", "ptr")
WORKSPACE_BYTES = 9 << 18  # of a worker. Only the pages that it touches take memory.
# Words of the pool's state. What different threads write is on different cache lines.
_BUSY, _STARTED = 0, 1
_EPOCH, _KERNEL, _ARGUMENTS, _THREADS = 16, 17, 18, 19
_UNFINISHED, _SLEEPERS, _MUTEX, _CONDITION, _RUNS = 32, 48, 64, 80, 96
_RUN_WORDS = 16
_WORDS = _RUNS + _RUN_WORDS * MOST_THREADS
_YIELD_NANOSECONDS = 50_000  # from then on, any other thread that wants the core gets it
_SPIN_NANOSECONDS = 2_000_000  # long enough to last from one call to the next


def _state(b: Builder) -> Val:
    return b.symbol("pool", f"internal global [{_WORDS} x i64] zeroinitializer, align 128")


def _read(b: Builder, address: Val) -> Val:
    return b.emit("i64", f"load atomic i64, {address} seq_cst, align 8")


def _write(b: Builder, value: Val | int, address: Val) -> None:
    b.line(f"store atomic {b.value(value)}, {address} release, align 8")


def _add(b: Builder, address: Val, amount: Val | int) -> Val:
    return b.emit("i64", f"atomicrmw add {address}, {b.value(amount)} seq_cst")


def _pause(b: Builder, target: Target) -> None:
    if target.is_x86:
        b.call("llvm.x86.sse2.pause", "void")
    elif target.name == "neon":
        b.call("llvm.aarch64.hint", "void", b.value(1, "i32"))


def _now() -> Builder:
    """Nanoseconds on the wall clock, for durations. It needs no recent C library."""
    b = Builder([], "i64")
    time = b.stack("i64", 2)
    b.call("gettimeofday", "i32", time, b.value(0, "ptr"))
    b.finish((b.load(time) * 1_000_000 + b.load(time.at(1), "i32").to("i64", "sext")) * 1000)
    return b


def _drain() -> Builder:
    """Run tasks until none is left. A run's word holds its next task above and its end below.

    The kernel is read only after a task is claimed: the job cannot end until that task does, so a
    late worker never mixes two jobs.
    """
    b = Builder(["i64", "ptr"])
    state, done = _state(b), b.variable(0)
    threads = _read(b, state.at(_THREADS))
    with b.loop(0, threads) as turn:
        run = state.at((b.parameters[0] + turn) % threads * _RUN_WORDS + _RUNS)
        with b.forever() as drained:
            seen = _read(b, run)
            b.leave_if(seen >> 32 >= seen & 0xFFFFFFFF, drained)
            claimed = _add(b, run, 1 << 32)
            b.leave_if(claimed >> 32 >= claimed & 0xFFFFFFFF, drained)
            kernel, arguments = (b.load(state.at(word), "ptr") for word in (_KERNEL, _ARGUMENTS))
            b.call(kernel, "i64", arguments, claimed >> 32, b.parameters[1])
            done.set(done.get() + 1)
    with b.when(done.get() > 0):
        _add(b, state.at(_UNFINISHED), -done.get())
    return b


def _worker(target: Target) -> Builder:
    b = Builder(["ptr"], "ptr")
    state, me, seen = _state(b), b.parameters[0].to("i64", "ptrtoint"), b.variable(0)

    def has_work() -> Val:
        return _read(b, state.at(_EPOCH)).ne(seen.get()) & (me < _read(b, state.at(_THREADS)))

    def sleep() -> None:
        b.call("pthread_mutex_lock", "i32", state.at(_MUTEX))
        with b.forever() as signalled:
            _add(b, state.at(_SLEEPERS), 1)
            b.leave_if(has_work(), signalled)
            b.call("pthread_cond_wait", "i32", state.at(_CONDITION), state.at(_MUTEX))
        b.call("pthread_mutex_unlock", "i32", state.at(_MUTEX))

    workspace = b.variable(0, "ptr")
    with b.when(b.call("posix_memalign", "i32", workspace.address, 64, WORKSPACE_BYTES).ne(0)):
        b.finish(0)  # the others take its tasks
    with b.forever():
        since, spins = b.call("hz_now", "i64"), b.variable(0)
        with b.forever() as woken:
            b.leave_if(has_work(), woken)
            _pause(b, target)
            spins.set(spins.get() + 1)
            with b.when((spins.get() & 63).eq(0)):
                waited = b.call("hz_now", "i64") - since
                with b.when(waited > _YIELD_NANOSECONDS):
                    b.call("sched_yield", "i32")
                with b.when(~waited.within(_SPIN_NANOSECONDS)):
                    sleep()
        seen.set(_read(b, state.at(_EPOCH)))
        b.call("hz_drain", "void", me, workspace.get())
    return b


def _start_workers(b: Builder, state: Val, threads: Val) -> None:
    null = b.value(0, "ptr")
    with b.when(b.load(state.at(_STARTED)).eq(0)):
        b.call("pthread_mutex_init", "i32", state.at(_MUTEX), null)
        b.call("pthread_cond_init", "i32", state.at(_CONDITION), null)
        b.store(1, state.at(_STARTED))
    with b.loop(b.load(state.at(_STARTED)), threads) as index:
        # If the system refuses a thread, the others take its tasks.
        entry, argument = Val(b, "ptr", "@hz_worker"), index.to("ptr", "inttoptr")
        b.call("pthread_create", "i32", b.stack("i64"), null, entry, argument)
        b.store(index + 1, state.at(_STARTED))


def _run(target: Target) -> Builder:
    """`(kernel, arguments, workspace)`, where the first argument is the number of threads."""
    b = Builder(["ptr"] * 3)
    (kernel, arguments, workspace), state = b.parameters, _state(b)
    tasks, threads = b.call(kernel, "i64", arguments, -1, workspace), b.load(arguments)
    alone = b.label()
    b.leave_if((tasks < 2) | (threads < 2) | (tasks > 1 << 30), alone)
    b.leave_if(b.emit("i64", f"atomicrmw xchg {state.at(_BUSY)}, i64 1 acquire").ne(0), alone)
    _start_workers(b, state, threads)
    b.store(kernel, state.at(_KERNEL))
    b.store(arguments, state.at(_ARGUMENTS))
    _write(b, threads, state.at(_THREADS))
    _write(b, tasks, state.at(_UNFINISHED))
    with b.loop(0, threads) as thread:
        first, end = (b.ceil_div(tasks * edge, threads) for edge in (thread, thread + 1))
        _write(b, first << 32 | end, state.at(thread * _RUN_WORDS + _RUNS))
    _add(b, state.at(_EPOCH), 1)
    with b.when(_read(b, state.at(_SLEEPERS)) > 0):
        b.call("pthread_mutex_lock", "i32", state.at(_MUTEX))
        _write(b, 0, state.at(_SLEEPERS))
        b.call("pthread_cond_broadcast", "i32", state.at(_CONDITION))
        b.call("pthread_mutex_unlock", "i32", state.at(_MUTEX))
    b.call("hz_drain", "void", 0, workspace)
    spins = b.variable(0)
    with b.forever() as finished:
        b.leave_if(_read(b, state.at(_UNFINISHED)).eq(0), finished)
        _pause(b, target)
        spins.set(spins.get() + 1)
        with b.when(spins.get() > 4096):  # the last task's thread may be waiting for this core
            b.call("sched_yield", "i32")
    _write(b, 0, state.at(_BUSY))
    b.finish()
    b.jump(alone)
    b.begin(alone)
    with b.loop(0, tasks) as task:
        b.call(kernel, "i64", arguments, task, workspace)
    return b


def _after_fork() -> Builder:
    """The workers do not exist in the child, which starts its own when it needs them."""
    b = Builder([])
    b.call("memset", "ptr", _state(b), b.value(0, "i32"), 8 * _WORDS)
    return b


def functions(target: Target) -> dict[str, Builder]:
    return {
        "hz_now": _now(),
        "hz_drain": _drain(),
        "hz_worker": _worker(target),
        "hz_run": _run(target),
        "hz_pool_after_fork": _after_fork(),
    }
