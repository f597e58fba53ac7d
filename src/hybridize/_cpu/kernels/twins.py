"""Kernels that differ only in which values they work on, as equal layers do, are written once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable
from typing import Any

from hybridize._compiler.program import Instruction, KernelProgram
from hybridize._compiler.schedule import Kernel
from hybridize._cpu.kernels.base import Code
from hybridize._ir import Value


def _values(kernel: Kernel) -> list[Value]:
    own = (*kernel.anchor.operands, *kernel.anchor.results) if kernel.anchor else ()
    return list(dict.fromkeys([*kernel.outputs, *kernel.private, *kernel.reads, *own]))


def _form(kernel: Kernel, places: dict[Value, int]) -> Hashable:
    """All that a kernel's code depends on, with each value replaced by its place."""

    def subject(item: Instruction) -> Any:
        if item.kind == "literal":
            return repr(item.subject)  # which tells the zeros apart
        return places[item.subject] if item.kind == "load" else item.subject

    def program(p: KernelProgram) -> Hashable:
        instructions = [(i.kind, i.dtype, subject(i), i.operands, i.access) for i in p.instructions]
        stores = [(s.instruction, places[s.target], s.access, s.kind) for s in p.stores]
        return p.domain, tuple(instructions), tuple(stores)

    return (
        (kernel.kind, kernel.roots[0].op, len(kernel.outputs), len(kernel.private)),
        tuple(value.type for value in places),
        tuple(places[value] for value in kernel.anchor.operands) if kernel.anchor else (),
        tuple((at, places[value], access) for at, (value, access) in kernel.views.items()),
        tuple(map(program, kernel.programs)),
    )


class Twins:
    def __init__(self, generate: Callable[[Kernel], Code]) -> None:
        self._generate = generate
        self._made: dict[Hashable, tuple[list[Value], Code]] = {}

    def code(self, kernel: Kernel) -> Code:
        if kernel.members:
            return self._generate(kernel)
        values = _values(kernel)
        form = _form(kernel, {value: place for place, value in enumerate(values)})
        if form not in self._made:
            self._made[form] = values, self._generate(kernel)
        firsts, code = self._made[form]
        mine: dict[Any, Any] = dict(zip(firsts, values, strict=True))
        launches = [
            dataclasses.replace(
                launch, arguments=[mine[a] if isinstance(a, Value) else a for a in launch.arguments]
            )
            for launch in code.launches
        ]
        return dataclasses.replace(code, launches=launches)
