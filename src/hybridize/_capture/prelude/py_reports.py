"""`warnings` and `logging` for a graph that is to be saved, and so cannot hold Python objects."""

# mypy: ignore-errors

import logging

LEVELS = {
    "debug": logging.DEBUG, "info": logging.INFO, "warn": logging.WARNING,
    "warning": logging.WARNING, "error": logging.ERROR, "exception": logging.ERROR,
    "critical": logging.CRITICAL, "fatal": logging.CRITICAL,
}  # fmt: skip


def emit(channel, topic, level, message, stacklevel):
    """The interpreter supplies this."""


def warn(message, category=None, stacklevel=1, source=None, **options):
    kind = type(message) if isinstance(message, Warning) else category or UserWarning
    built_in = [base.__name__ for base in kind.__mro__ if base.__module__ == "builtins"]
    emit("warning", built_in[0], 0, str(message), stacklevel)


def log(logger, level, msg, *args, **options):
    while isinstance(logger, logging.LoggerAdapter):
        msg, options = logger.process(msg, options)
        logger = logger.logger
    if len(args) == 1 and isinstance(args[0], dict) and args[0]:
        message = str(msg) % args[0]
    else:
        message = str(msg) % args if args else str(msg)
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
