"""Units of LLVM code: compiling them, caching the objects on disk, and loading them.

Each kernel is a unit named by its content, so equal layers and different graphs share machine code,
which is released when its last user goes.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import threading
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import llvmlite
import llvmlite.binding as llvm

from hybridize._compiler.backend import Evicted
from hybridize._cpu.codegen import cpython, machine_code
from hybridize._cpu.codegen.builder import Builder
from hybridize._cpu.target import Target
from hybridize._host import code_cache
from hybridize._locks import hold_during_fork

_ATTRIBUTES = 'attributes #0 = { nounwind "min-legal-vector-width"="512" "no-builtins" }'
_SELF = "hz_self"


@dataclass(frozen=True, eq=False)
class Unit:
    target: Target
    text: str
    exports: tuple[str, ...]
    needs: tuple[Unit, ...] = ()
    optimize: bool = True

    @functools.cached_property
    def key(self) -> str:
        settings = (llvmlite.__version__, self.target.triple, self.target.features, self.optimize)
        return hashlib.sha256(f"{settings}{self.text}".encode()).hexdigest()[:40]

    def closure(self) -> list[Unit]:
        """This unit and all that it needs, each once."""
        found = {unit.key: unit for need in self.needs for unit in need.closure()}
        return [*found.values(), self]


class Cached(NamedTuple):
    """A unit that was compiled earlier, and is known only by its key."""

    key: str
    exports: tuple[str, ...]
    needs: tuple[Cached, ...]


def library_unit(
    target: Target,
    functions: Mapping[str, Builder],
    needs: Iterable[Unit] = (),
    optimize: bool = True,
) -> Unit:
    declared = {name: text for b in functions.values() for name, text in b.declarations.items()}
    parts = [text for name, text in declared.items() if name not in functions]
    parts += [builder.definition(name) for name, builder in functions.items()]
    unique = tuple({unit.key: unit for unit in needs}.values())
    return Unit(target, "\n".join([*parts, _ATTRIBUTES]), tuple(functions), unique, optimize)


def function_unit(
    target: Target, builder: Builder, needs: Iterable[Unit] = (), optimize: bool = True
) -> Unit:
    """A unit of one function, which is named after its text."""
    unit = library_unit(target, {_SELF: builder}, needs, optimize)
    name = "hz_" + unit.key[:20]
    return Unit(target, unit.text.replace("@" + _SELF, "@" + name), (name,), unit.needs, optimize)


def has_assembler(target: Target) -> bool:
    """Whether inline assembly can be used, which llvmlite offers for this machine alone."""
    return bool(target.triple.split("-")[0] == llvm.get_process_triple().split("-")[0])


def assembly(unit: Unit) -> str:
    with _lock:
        return machine_code.assembly(unit)


def object_files(units: Iterable[Unit | Cached]) -> dict[str, bytes]:
    """By key: from the cache, or else compiled."""
    found, missing = {}, []
    for unit in units:
        if (code := code_cache.read(f"{unit.key}.o")) is not None:
            found[unit.key] = code
        elif isinstance(unit, Cached):
            raise Evicted
        else:
            missing.append(unit)

    def keep(unit: Unit, code: bytes) -> None:
        found[unit.key] = code
        code_cache.write(f"{unit.key}.o", code)

    with _lock:
        machine_code.compile_all(missing, keep)
    return found


class Loaded:
    """A unit in this process's memory. It keeps what it calls alive."""

    def __init__(self, unit: Unit | Cached, code: bytes, needs: list[Loaded]) -> None:
        self._needs = needs
        library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for need in self._needs:
            for name, address in need.addresses.items():
                library.import_symbol(name, address)
        for name in unit.exports:
            library.export_symbol(name)
        self._tracker = library.link(_engine(), f"unit{next(_serials)}")
        self.addresses: dict[str, int] = {name: self._tracker[name] for name in unit.exports}


@functools.cache
def _engine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    engine = llvm.create_lljit_compiler(use_jit_link=True)
    cpython.keep_forever(engine)  # arrays call into it until Python is gone
    return engine


_lock = threading.RLock()
_serials = itertools.count()
_loaded: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()
# LLVM's state is not usable half way through a call. Finalisers take llvmlite's lock without ours.
hold_during_fork(_lock, llvm.ffi.lib._lock)


def _sort_out(
    unit: Unit | Cached, ready: dict[str, Loaded], absent: dict[str, Unit | Cached]
) -> None:
    """An absent unit comes after those that it needs."""
    if (loaded := _loaded.get(unit.key)) is not None:
        ready[unit.key] = loaded
    elif unit.key not in absent:
        for need in unit.needs:
            _sort_out(need, ready, absent)
        absent[unit.key] = unit


def load(unit: Unit | Cached) -> Loaded:
    ready, absent = dict[str, Loaded](), dict[str, Unit | Cached]()
    with _lock:
        _sort_out(unit, ready, absent)
        files = object_files(absent.values())
        for key, part in absent.items():
            needs = [ready[need.key] for need in part.needs]
            ready[key] = _loaded[key] = Loaded(part, files[key], needs)
        return ready[unit.key]
