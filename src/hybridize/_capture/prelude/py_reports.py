"""`catch_warnings`, and `warnings` and `logging` for a graph that is saved and so holds no objects."""

# mypy: ignore-errors

import logging
import re
import warnings

from hybridize._capture.prelude.py_builtins import is_known

_NAMED_FIELD = r"%\((\w+)\)"
LEVELS = {
    "debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING,
    "warning": logging.WARNING, "error": logging.ERROR, "exception": logging.ERROR,
    "critical": logging.CRITICAL, "fatal": logging.CRITICAL,
}  # fmt: skip


# The interpreter supplies these.


def emit(channel, topic, level, message, stacklevel): ...
def is_silenced(category): ...
def open_filters(): ...
def restore_filters(outer): ...


class Catching:
    def __init__(self, *settings):
        self.settings = settings

    def __enter__(self):
        self.outer = open_filters()
        if self.settings[0] is not None:
            warnings.simplefilter(*self.settings)

    def __exit__(self, kind, error, traceback):
        restore_filters(self.outer)


def catch_warnings(*, action=None, category=Warning, lineno=0, append=False):
    return Catching(action, category, lineno, append)


def warn(message, category=None, stacklevel=1, source=None, **options):
    kind = type(message) if isinstance(message, Warning) else category or UserWarning
    built_in = [base.__name__ for base in kind.__mro__ if base.__module__ == "builtins"]
    if not is_silenced(kind):
        emit("warning", built_in[0], 0, str(message), stacklevel)


def _storable(value):
    """A template has a fixed number of fields, so it shows only the length of a list that varies."""
    is_long = isinstance(value, list | tuple) and not is_known(len(value))
    return f"<{len(value)} items>" if is_long else value


def _by_name(message, values):
    names = re.findall(_NAMED_FIELD, message)
    if not names:
        return message % (values,)
    return re.sub(_NAMED_FIELD, "%", message) % tuple([_storable(values[name]) for name in names])


def log(logger, level, msg, *args, **options):
    while isinstance(logger, logging.LoggerAdapter):
        msg, options = logger.process(msg, options)
        logger = logger.logger
    message = str(_storable(msg))
    try:
        if len(args) == 1 and isinstance(args[0], dict) and args[0]:
            message = _by_name(message, args[0])
        elif args:
            message %= tuple([_storable(value) for value in args])
    except TypeError:
        pass  # a message that does not fit its arguments never stops a program
    emit("log", logger.name, level, message, options.get("stacklevel", 1))


def log_as(name, logger, /, *args, **options):
    """The logger's method of this name."""
    if name == "log":
        log(logger, *args, **options)
    elif name == "_log":
        log(logger, args[0], args[1], *args[2], **options)
    else:
        log(logger, LEVELS[name], *args, **options)


def once(function, /, *args, **kwargs):
    """Marks what is reported under it as the work of a cached function."""
    function(*args, **kwargs)
