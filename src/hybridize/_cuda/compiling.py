"""From Triton source to machine code, for a named architecture. It needs no device."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import inspect
import json
import linecache
import re
import subprocess
import tempfile
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any

from hybridize._cuda.kernels.writer import ENTRY, Function
from hybridize._errors import UnsupportedError
from hybridize._host import code_cache, threads
from hybridize._locks import new_lock

# The interpreter changes Triton's language while it runs, so it and the compiler take turns.
triton_lock = new_lock()
# As on the CPU: nothing is contracted outside products, and subnormal numbers are kept.
_OPTIONS = {"enable_fp_fusion": False, "enable_reflect_ftz": False}
_MOST_REGISTERS = 255


@dataclass(frozen=True)
class Cubin:
    image: bytes
    ptx: str
    shared_bytes: int
    registers: int  # of one thread
    spilled_bytes: int  # of one thread
    parameter_bytes: list[int]  # those that Triton adds come last


def missing_extra(package: str) -> UnsupportedError:
    return UnsupportedError(f"The GPU back end needs {package}: pip install 'hybridize[cuda]'.")


@functools.cache
def triton_version() -> str:
    try:
        return importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        raise missing_extra("Triton") from None


def define(source: str, **names: Any) -> Any:
    """A source's entry, with these global names. Triton reads a function's text back."""
    file = f"<hybridize kernel {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    text = f"from __future__ import annotations\n{source}"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    names["__name__"] = "generated"
    exec(compile(text, file, "exec"), names)
    return names[ENTRY]


def _compile(function: Function, architecture: int, registers: int | None = None) -> Cubin:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.language.extra import libdevice

    entry = define(
        function.source, triton=triton, tl=triton.language, libdevice=libdevice, Tile=None
    )
    kinds, aligned = zip(*function.parameters, strict=True)
    signature = dict(zip(inspect.signature(entry.fn).parameters, kinds, strict=True))
    hints = {(at,): [["tt.divisibility", 16]] for at, holds in enumerate(aligned) if holds}
    kernel = triton.compile(
        triton.compiler.ASTSource(entry, signature, {}, hints),
        GPUTarget("cuda", architecture, 32),
        _OPTIONS
        | {"num_warps": function.warps, "num_stages": function.stages, "maxnreg": registers},
    )
    image, ptx = kernel.asm["cubin"], kernel.asm["ptx"]
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(image)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    widths = re.findall(rf"\.param \.[a-z](\d+) [^,)]*?{ENTRY}_param_\d+", ptx)
    parameter_bytes = [int(bits) // 8 for bits in widths]
    _require_launchable(function, kernel.metadata, parameter_bytes)
    # The stack also holds arrays, such as that with which `sin` reduces a huge argument.
    arrays = sum(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", ptx)))
    spilled = max(int(usage["STACK"]) - (arrays + -arrays % 8), 0)
    if spilled and registers is None:  # left to itself, `ptxas` may spill to fit more programs
        return _compile(function, architecture, _MOST_REGISTERS)
    return Cubin(image, ptx, kernel.metadata.shared, int(usage["REG"]), spilled, parameter_bytes)


def _require_launchable(function: Function, metadata: Any, parameter_bytes: list[int]) -> None:
    """A launch gives the function's own arguments and then two null pointers, to scratch memory."""
    given = [4 if kind == "i32" else 8 for kind, _ in function.parameters] + [8, 8]
    needs = metadata.num_warps, metadata.num_ctas, parameter_bytes
    has_scratch = metadata.global_scratch_size or metadata.profile_scratch_size
    if has_scratch or needs != (function.warps, 1, given):
        raise UnsupportedError(
            f"Triton {triton_version()} made a kernel that hybridize cannot launch. Unset any "
            "TRITON_ variables that instrument kernels, or pip install 'hybridize[cuda]' again."
        )


def _cached(function: Function, architecture: int) -> Cubin:
    key = repr((function, architecture, _OPTIONS, list(Cubin.__annotations__), triton_version()))
    name = f"{hashlib.sha256(key.encode()).hexdigest()[:40]}.cubin"
    if (stored := code_cache.read(name)) is not None:
        record, _, image = stored.partition(b"\n")
        return Cubin(image, **json.loads(record))
    facts = asdict(cubin := _compile(function, architecture))
    del facts["image"]
    code_cache.write(name, json.dumps(facts).encode() + b"\n" + cubin.image)
    return cubin


def compile_all(functions: Collection[Function], architecture: int) -> dict[Function, Cubin]:
    """In parallel: most of the time goes to native passes and to `ptxas`."""
    distinct = list(dict.fromkeys(functions))
    with triton_lock, ThreadPoolExecutor(threads.get_num_threads()) as pool:
        cubins = pool.map(functools.partial(_cached, architecture=architecture), distinct)
        return dict(zip(distinct, cubins, strict=True))
