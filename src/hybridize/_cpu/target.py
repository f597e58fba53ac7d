"""The CPUs that code is generated for."""

from __future__ import annotations

import functools
import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import llvmlite.binding as llvm

from hybridize._errors import ArgumentError, UnsupportedError
from hybridize._ir import DType

_AVX2 = "+avx,+avx2,+fma,+bmi,+bmi2,+lzcnt,+popcnt,+sse4.2"
_AVX512 = _AVX2 + ",+avx512f,+avx512bw,+avx512dq,+avx512vl"
# Architecture, features, bytes in a vector and number of vector registers; the best first.
_INSTRUCTION_SETS = {
    "avx512": ("x86_64", _AVX512, 64, 32),
    "avx2": ("x86_64", _AVX2, 32, 16),
    "neon": ("aarch64", "+neon", 16, 32),
    "generic": ("", "", 16, 16),
}
_USUAL_L1, _USUAL_L2 = 32 << 10, 512 << 10


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    features: str
    vector_bytes: int
    registers: int
    l1_bytes: int = _USUAL_L1
    l2_bytes: int = _USUAL_L2
    has_bfloat16: bool = False
    dot_feature: str = ""  # what gives it a dot product of bytes, if anything does

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // max(dtype.itemsize, 4)

    def with_feature(self, feature: str) -> Target:
        return replace(self, features=f"{self.features},+{feature}") if feature else self

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_cheap_masks(self) -> bool:
        return self.name == "avx512"


def has_native_code() -> bool:
    """The run-time library needs POSIX threads and memory functions."""
    return sys.platform != "win32"


def _require_native_code() -> None:
    if not has_native_code():
        raise UnsupportedError(
            "Native code needs Linux, macOS or WSL. On Windows itself, only imperative mode works: "
            "set HYBRIDIZE_DISABLE=1 to run to_static functions and hybridized modules that way."
        )


def _unknown(name: str) -> ArgumentError:
    return ArgumentError(f"{name!r} is not a CPU. Choose from: {', '.join(_INSTRUCTION_SETS)}.")


def named_target(name: str) -> Target:
    """A target for code that will run elsewhere, on Linux unless it has this architecture."""
    _require_native_code()
    if name not in _INSTRUCTION_SETS:
        raise _unknown(name)
    architecture, *rest = _INSTRUCTION_SETS[name]
    is_local = architecture in ("", _architecture())
    triple = llvm.get_process_triple() if is_local else f"{architecture}-unknown-linux-gnu"
    return Target(name, triple, *rest)  # type: ignore[arg-type]


def _architecture() -> str:
    machine = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def _host_features() -> Mapping[str, bool]:
    try:
        return dict(llvm.get_host_cpu_features())
    except RuntimeError:  # as under some emulators; generic code needs no feature
        return {}


@functools.cache
def supported_names() -> list[str]:
    """The instruction sets that this machine can run, the best first."""
    have = _host_features() if _architecture() == "x86_64" else {"neon": True}
    return [
        name
        for name, (architecture, features, _, _) in _INSTRUCTION_SETS.items()
        if architecture in ("", _architecture())
        and all(have.get(feature[1:]) for feature in features.split(",") if feature)
    ]


def _cache_bytes(index: int, usual: int) -> int:
    """Linux lists a core's L1 for data first, and its L2 third."""
    try:
        path = Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size")
        return max(int(path.read_text().strip(" K\n")) << 10, usual // 2)
    except (OSError, ValueError):
        return usual


@functools.cache
def _host(name: str) -> Target:
    name = name or supported_names()[0]
    target = named_target(name)
    if name not in supported_names():
        raise ArgumentError(
            f"HYBRIDIZE_CPU is {name}, which this machine cannot run. "
            f"Choose from: {', '.join(supported_names())}."
        )
    has_bfloat16 = name == "avx512" and bool(_host_features().get("avx512bf16"))
    l1, l2 = _cache_bytes(0, _USUAL_L1), _cache_bytes(2, _USUAL_L2)
    dot = {"avx512": "avx512vnni", "avx2": "avxvnni"}.get(name, "")
    dot = dot if _host_features().get(dot) else ""
    return replace(target, l1_bytes=l1, l2_bytes=l2, has_bfloat16=has_bfloat16, dot_feature=dot)


def host_target() -> Target:
    _require_native_code()
    return _host(os.environ.get("HYBRIDIZE_CPU", "").strip().lower())
