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
from hybridize._cpu.codegen import cpython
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


@functools.cache
def _machine(triple: str, features: str, optimize: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(triple).create_target_machine(
        features=features, opt=2 if optimize else 0, reloc="pic", codemodel="small"
    )


def _optimized(unit: Unit) -> tuple[Any, Any]:
    machine = _machine(unit.target.triple, unit.target.features, unit.optimize)
    module = llvm.parse_assembly(unit.text, llvm.create_context())
    module.triple, module.data_layout = unit.target.triple, str(machine.target_data)
    module.verify()
    if not unit.optimize:  # values in registers make instruction selection quadratic
        return machine, module
    # Kernels are vector code already, so the cheapest passes are enough.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0)))
    return machine, module


def has_assembler(target: Target) -> bool:
    """Whether inline assembly can be used, which llvmlite offers for this machine alone."""
    return bool(target.triple.split("-")[0] == llvm.get_process_triple().split("-")[0])


def assembly(unit: Unit) -> str:
    with _lock:
        machine, module = _optimized(unit)
        return str(machine.emit_assembly(module))


def object_code(unit: Unit | Cached) -> bytes:
    """The unit's object file."""
    code = code_cache.read(f"{unit.key}.o")
    if code is None:
        if isinstance(unit, Cached):
            raise Evicted
        with _lock:
            machine, module = _optimized(unit)
            code = bytes(machine.emit_object(module))
        code_cache.write(f"{unit.key}.o", code)
    return code


class Loaded:
    """A unit in this process's memory. It keeps what it calls alive."""

    def __init__(self, unit: Unit | Cached) -> None:
        self._needs = [load(need) for need in unit.needs]
        library = llvm.JITLibraryBuilder().add_object_img(object_code(unit)).add_current_process()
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


def load(unit: Unit | Cached) -> Loaded:
    with _lock:
        loaded = _loaded.get(unit.key)
        if loaded is None:
            loaded = _loaded[unit.key] = Loaded(unit)
        return loaded
