"""Paddle's programs and executor, over `hybridize.static`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import hybridize as hz
from hybridize import static
from hybridize._ops.mode import eagerly
from hybridize.compat._common import check_arguments, missing_name, only
from hybridize.compat.paddle._creation import get_default_dtype
from hybridize.compat.paddle._devices import CPUPlace, CUDAPlace, _name_of, _place_of, set_device
from hybridize.compat.paddle._tensor import Tensor, adopted, as_argument
from hybridize.static._building import in_static_mode, set_static_mode


def enable_static() -> None:
    set_static_mode(True)


def disable_static(place: Any = None) -> None:
    set_device(place)
    set_static_mode(False)


def in_dynamic_mode() -> Any:
    return not in_static_mode()


class Program(static.Program):
    """It is its own only block."""

    def global_block(self) -> Any:
        return self

    def all_parameters(self) -> Any:
        return [tensor for tensor in self._trace.lifted if isinstance(tensor, hz.nn.Parameter)]

    def list_vars(self) -> Any:
        return [*map(self.var, self._trace.named), *self.all_parameters()]

    def var(self, name: Any) -> Any:
        found = super().var(name)
        return found if found._trace is None else adopted(found)

    def state_dict(self) -> Any:
        return {self._trace.weight_name(p): p for p in self.all_parameters()}

    def set_state_dict(self, state_dict: Any) -> None:
        for name, value in state_dict.items():
            Tensor.set_value(self.var(name), value)

    @property
    def random_seed(self) -> Any:
        return vars(self).get("_seed", 0)

    @random_seed.setter
    def random_seed(self, seed: Any) -> None:
        self._seed = seed
        if seed:
            hz.manual_seed(seed)

    def __getattr__(self, name: Any) -> Any:
        raise missing_name("Program", name, dir(type(self)))


def as_paddle(program: Any) -> Any:
    program.__class__ = Program
    return program


def default_main_program() -> Any:
    return as_paddle(static.default_main_program())


def default_startup_program() -> Any:
    return as_paddle(static.default_startup_program())


def data(name: Any, shape: Any, dtype: Any = None, lod_level: int = 0) -> Any:
    only("data", "lod_level", lod_level, 0, instead="a padded batch with sequence_length")
    return adopted(static.data(name, shape, dtype or get_default_dtype()))


class CompiledProgram:
    """Every program is compiled, so this only holds one."""

    def __init__(self, program_or_graph: Any, build_strategy: Any = None) -> None:
        only("CompiledProgram", "build_strategy", build_strategy, None)
        self._program = program_or_graph

    def __getattr__(self, name: Any) -> Any:
        raise missing_name("CompiledProgram", name, ())


class Executor:
    def __init__(self, place: Any = None) -> None:
        name = _name_of(place)
        self.place, self._executor = _place_of(name), static.Executor(name)

    def run(
        self,
        program: Any = None,
        feed: Any = None,
        fetch_list: Any = None,
        *,
        return_numpy: bool = True,
        use_program_cache: bool = False,
        use_prune: bool = False,
    ) -> Any:
        """Programs are always cached, and always pruned to what the fetches and updates need."""
        if isinstance(feed, list) and len(feed) == 1:  # one feed for each device
            feed = feed[0]
        arrays = self._executor.run(unwrapped(program), feed, fetch_list)
        with eagerly():
            return arrays if return_numpy else [as_argument(array) for array in arrays]

    def close(self) -> None:
        """There is nothing to release."""

    def __getattr__(self, name: Any) -> Any:
        raise missing_name("Executor", name, dir(type(self)))


def unwrapped(program: Any) -> Any:
    program = program._program if isinstance(program, CompiledProgram) else program
    return default_main_program() if program is None else program


def cpu_places(device_count: Any = None) -> Any:
    return [CPUPlace()]


def cuda_places(device_ids: Any = None) -> Any:
    return [CUDAPlace(id) for id in device_ids or [0]]


@contextmanager
def name_scope(prefix: Any = None) -> Iterator[None]:
    """Operations within are reported under this name."""
    trace = default_main_program()._trace
    outer, trace.module = trace.module, f"{trace.module}.{prefix or ''}".strip(".")
    try:
        yield
    finally:
        trace.module = outer


check_arguments(globals())
