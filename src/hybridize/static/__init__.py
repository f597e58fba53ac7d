"""Declarative programs: build a graph from `data` variables, then run it with an `Executor`."""

from hybridize._capture import cond, while_loop
from hybridize.static._building import (
    data,
    default_main_program,
    default_startup_program,
    program_guard,
)
from hybridize.static._executor import Executor
from hybridize.static._program import Program
from hybridize.static._variable import Variable

__all__ = [
    "Executor",
    "Program",
    "Variable",
    "cond",
    "data",
    "default_main_program",
    "default_startup_program",
    "program_guard",
    "while_loop",
]


def __dir__() -> list[str]:
    return list(__all__)
