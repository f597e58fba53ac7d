"""Turning LLVM text into object files, on several threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from hybridize._host.threads import get_num_threads

if TYPE_CHECKING:
    from hybridize._cpu.codegen.units import Unit

_MOST_THREADS = 8  # each holds a module in memory


def _unlocked(name: str) -> Any:
    """llvmlite lets one thread into LLVM at a time. Threads that share no object need not wait."""
    return getattr(ffi.lib, name)._cfn


def _new_machine(triple: str, features: str, optimize: bool) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(triple).create_target_machine(
        features=features, opt=2 if optimize else 0, reloc="pic", codemodel="small"
    )


class _Compiler:
    """For one thread at a time. Each module has a context of its own."""

    def __init__(self) -> None:
        self._machine = functools.cache(_new_machine)

    def _optimized(self, unit: Unit) -> tuple[Any, Any]:
        machine = self._machine(unit.target.triple, unit.target.features, unit.optimize)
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
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(0))
        _unlocked("LLVMPY_RunNewModulePassManager")(passes, module, builder)
        return machine, module

    def emit(self, unit: Unit, as_object: bool = True) -> bytes:
        machine, module = self._optimized(unit)
        with ffi.OutputString() as error:
            made = _unlocked("LLVMPY_TargetMachineEmitToMemory")(machine, module, as_object, error)
            if not made:
                raise RuntimeError(str(error))
        start, size = ffi.lib.LLVMPY_GetBufferStart(made), ffi.lib.LLVMPY_GetBufferSize(made)
        code = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(made)
        return code


_callers = _Compiler()  # they take turns, under their lock


def assembly(unit: Unit) -> str:
    return _callers.emit(unit, as_object=False).decode("latin1")


def compile_all(units: Sequence[Unit], take: Callable[[Unit, bytes], None]) -> None:
    """Give `take` each unit's object file, from any thread."""
    waiting, errors = sorted(units, key=lambda unit: len(unit.text)), list[BaseException]()

    def work(compiler: _Compiler) -> None:
        try:
            while not errors and (unit := next(turns, None)):
                take(unit, compiler.emit(unit))
        except BaseException as error:
            errors.append(error)

    turns, count = reversed(waiting), min(get_num_threads(), len(units), _MOST_THREADS)
    helpers = [threading.Thread(target=work, args=(_Compiler(),)) for _ in range(count - 1)]
    try:
        with contextlib.suppress(RuntimeError):  # the system may have no thread to give
            for helper in helpers:
                helper.start()
        work(_callers)
    finally:
        waiting.clear()
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
    if errors:
        raise errors[0]
