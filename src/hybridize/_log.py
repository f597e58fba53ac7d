"""The operator log: eager ops, kernels and captures, through `logging`."""

from __future__ import annotations

import fnmatch
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from hybridize._array.generator import Generator
from hybridize._errors import ArgumentError, user_location
from hybridize._inspect import compile_options, detect_nan
from hybridize._inspect.kernels import KernelReport, reports_by_kernel
from hybridize._inspect.wording import array_types, counted, place, user_name
from hybridize._ops.op import Array, Op
from hybridize._printable import printable
from hybridize._runtime.watching import Run, Watcher

_LOGGERS = {name: logging.getLogger(f"hybridize.{name}") for name in ("ops", "kernels", "capture")}
_LEVELS = {"debug": 10, "info": 20, "warning": 30, "error": 40, "off": 100}
_ADVICE = "Call net.hybridize() or hz.to_static(fn) to fuse them; hz.explain(net, x) lists fusions."
# The source files whose logs users of Paddle and MXNet know to ask for, by our component.
_GLOG_FILES = {
    "ops": ("ops", "operator", "tracer", "imperative", "dygraph_functions", "api", "op_call_stack"),
    "kernels": ("kernels", "operator", "executor", "naive_executor", "interpretercore"),
    "capture": ("capture", "program_translator", "dy2static", "cached_op"),
}


class _Log(Watcher):
    def __init__(self) -> None:
        self.advice: str | None = None

    def _on_eager_op(self, op: Op, operands: Sequence[Array], results: Sequence[Array]) -> None:
        log = _LOGGERS["ops"]
        if self.advice is not None:
            advice, self.advice = self.advice, None
            log.info(
                "Operators run imperatively here, each as Python reaches it, so none is fused: "
                "fusion needs the whole graph. %s In training mode, batch norm uses each batch's "
                "statistics, so it is folded into its convolution only after eval().",
                advice,
            )
        if operands and log.isEnabledFor(logging.DEBUG) and not _is_drawing():
            call = f"{user_name(op.name)}({array_types(operands)}) -> {array_types(results)}"
            log.debug("%s", printable(call + place("", user_location())))

    @contextmanager
    def _around_graph(self, run: Run) -> Iterator[None]:
        log = _LOGGERS["kernels"]
        if log.isEnabledFor(logging.INFO):
            is_monitored = log.isEnabledFor(logging.DEBUG)
            variant = run.executable.select(run.arrays, is_monitored)[0]
            kernels = reports_by_kernel(variant)
            declined = counted(len(variant.plan.declined), "fusion")
            log.info("Running %s; %s declined.", counted(len(kernels), "kernel"), declined)
            if is_monitored:
                run.monitors.append(lambda kernel, *rest: _log_kernel(kernels[kernel], *rest))
        yield


def _is_drawing() -> bool:
    """Random bits are hashed with thousands of ops, which would bury the user's own."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is Generator._draw.__code__ for frame, _ in frames)


def _log_kernel(kernel: KernelReport, start: int, end: int, outputs: Sequence[Array]) -> None:
    text = f"{' + '.join(kernel.ops)} -> {array_types(outputs)}"
    where = place(kernel.module, kernel.location)
    _LOGGERS["kernels"].debug("%s", printable(f"{text}{where} ({(end - start) / 1e3:.1f} us)"))


class _Fallback(logging.Handler):
    """Writes to standard error, unless the program has handlers of its own, now or later."""

    def emit(self, record: logging.LogRecord) -> None:
        owners = (logging.getLogger(name) for name in (None, "hybridize", record.name))
        if all(handler is self for owner in owners for handler in owner.handlers):
            print(f"{record.name}: {record.getMessage()}", file=sys.stderr)


_log, _fallback = _Log(), _Fallback()


def _parse(spec: str) -> dict[str, int]:
    levels: dict[str, int] = {}
    for item in spec.lower().replace(",", " ").split():
        name, _, level = {"1": "debug", "0": "off"}.get(item, item).partition("=")
        if not level:
            name, level = ("all", name) if name in _LEVELS else (name, "debug")
        if name not in (*_LOGGERS, "all") or level not in _LEVELS:
            raise ArgumentError(
                f"Cannot read {item!r} as a log setting. Write component=level, as in "
                f"HYBRIDIZE_LOG=ops=debug,capture=info. The components are {', '.join(_LOGGERS)} "
                f"and all; the levels are {', '.join(_LEVELS)}."
            )
        levels.update(dict.fromkeys(_LOGGERS if name == "all" else [name], _LEVELS[level]))
    return levels


def set_log(spec: str) -> None:
    """Choose what is logged, as `HYBRIDIZE_LOG` does: `"ops=debug,capture=info"`, `""` for none."""
    if not isinstance(spec, str):
        raise ArgumentError(f"set_log takes text such as 'ops=debug', or '', not {spec!r}.")
    _configure(spec, _ADVICE)


def _configure(spec: str, advice: str) -> None:
    """`advice` is the sentence that tells a reader of the `ops` log how to fuse those operators."""
    levels = _parse(spec)
    for name, logger in _LOGGERS.items():
        logger.setLevel(levels.get(name, logging.NOTSET))
    _log.stop()
    _log.advice = advice
    logging.getLogger("hybridize").removeHandler(_fallback)
    if levels:
        logging.getLogger("hybridize").addHandler(_fallback)
    if any(levels.get(name, logging.WARNING) <= logging.INFO for name in ("ops", "kernels")):
        _log.start()


def apply_glog(environment: Mapping[str, str], advice: str = _ADVICE) -> None:
    """Follow `GLOG_v` and `GLOG_vmodule`. `HYBRIDIZE_LOG` has the last word."""
    verbosity = dict.fromkeys(_LOGGERS, _verbosity(environment.get("GLOG_v", "")))
    items = [item.partition("=") for item in environment.get("GLOG_vmodule", "").split(",")]
    for pattern, _, level in reversed(items):  # as in glog, the first pattern that matches counts
        for name, files in _GLOG_FILES.items():
            if fnmatch.filter(files, pattern.strip()):
                verbosity[name] = _verbosity(level)
    chosen = [f"{name}={'debug' if v >= 3 else 'info'}" for name, v in verbosity.items() if v > 0]
    if chosen:
        _configure(",".join([*chosen, environment.get("HYBRIDIZE_LOG", "")]), advice)


def _verbosity(text: str) -> int:
    return int(text) if text.strip().isdecimal() else 0


def apply_environment() -> None:
    """Switch on the log and the debugging modes that the environment asks for."""
    set_log(os.environ.get("HYBRIDIZE_LOG", ""))
    disable, dump = os.environ.get("HYBRIDIZE_DISABLE_PASSES"), os.environ.get("HYBRIDIZE_DUMP")
    if disable or dump:
        compile_options(disable=disable or (), dump=dump or None).start()
    if os.environ.get("HYBRIDIZE_DETECT_NAN", "") not in ("", "0"):
        detect_nan().start()
