"""A report as text."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from hybridize._inspect.kernels import KernelReport, count_fusions
from hybridize._inspect.wording import chain, counted, quantity, short_location
from hybridize._printable import printable

if TYPE_CHECKING:
    from hybridize._inspect.report import Report

_MOST_PATTERNS = 8
_MOST_LISTED = 6
_MOST_GUARDS = 20
# Most guards only say that nothing was swapped or shadowed, or are on private names.
_ROUTINE_GUARD = re.compile(r"^the call |^\S*\._|^\S+ (is not set|(is|has) the same |is a [A-Z_])")


def summary(report: Report) -> str:
    return "\n".join(map(printable, _summary(report)))


def whole(report: Report) -> str:
    return "\n".join(map(printable, [*_summary(report), *_details(report)]))


def costs(report: Report) -> list[str]:
    found = [counted(report.parameters, "parameter")]
    if report.flops is not None:
        once = " (each kernel once)" if any(kernel.within for kernel in report.kernels) else ""
        found.append(quantity(report.flops, "FLOP") + once)
    if report.scratch_bytes is not None:
        found.append(f"{quantity(report.scratch_bytes, 'B')} of scratch memory")
    return found


def headline(report: Report) -> str:
    return f"{counted(report.operations, 'operation')} -> {counted(len(report.kernels), 'kernel')}"


def _summary(report: Report) -> Iterator[str]:
    yield f"{report.name}: {headline(report)} ({report.target})"
    if report.inputs:
        sizes = _listed([f"{name}={size}" for name, size in report.sizes.items()])
        yield f"  {_listed(report.inputs)}" + (f"  with {sizes}" if sizes else "")
    yield f"  {', '.join(costs(report))}"
    yield from _counts("Fused", _patterns(report.kernels))
    if report.backward_kernels:
        title = f"Fused in the backward pass ({counted(len(report.backward_kernels), 'kernel')})"
        yield from _counts(title, _patterns(report.backward_kernels))
    reasons = Counter(f"{entry.fusion}: {_gist(entry.reason)}" for entry in report.declined)
    yield from _counts("Declined", reasons.most_common())
    yield ""
    yield (
        f"{counted(len(report.specialized), 'specialised size')}, "
        f"{counted(len(report.guards), 'guard')}, "
        f"{counted(len(report.python_calls), 'call')} to Python"
    )


def _gist(reason: str) -> str:
    """A reason without the operations that it names, so that like ones count together."""
    return re.split(": | besides ", reason)[0]


def _patterns(kernels: list[KernelReport]) -> list[tuple[str, int]]:
    return [(chain(ops), count) for ops, count in count_fusions(kernels).items()]


def _counts(title: str, rows: list[tuple[str, int]]) -> Iterator[str]:
    yield ""
    yield title if rows else f"{title}: nothing"
    for label, count in rows[:_MOST_PATTERNS]:
        yield f"{count:>6} x {label}"
    if rest := rows[_MOST_PATTERNS:]:
        yield f"{sum(count for _, count in rest):>6} in {counted(len(rest), 'other pattern')}"


def _listed(items: Iterable[str]) -> str:
    every = list(items)
    more = len(every) - _MOST_LISTED
    return ", ".join(every[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def _details(report: Report) -> Iterator[str]:
    yield from _section("Kernels", kernel_lines(report.kernels))
    yield from _section("Kernels of the backward pass", kernel_lines(report.backward_kernels))
    if report.weight_kernels:
        yield ""
        yield f"When the weights change, {counted(len(report.weight_kernels), 'kernel')} first run."
    yield from _section("Declined fusions", map(str, report.declined))
    yield from _section("Specialised sizes", report.specialized)
    yield from _section("Guards", guard_lines(report))
    yield from _section("Calls to Python", report.python_calls)
    yield from _section("Triton source", _source_lines([*report.kernels, *report.backward_kernels]))


def _source_lines(kernels: list[KernelReport]) -> Iterator[str]:
    """Of a GPU's kernels, each distinct one once."""
    users: dict[str, list[str]] = {}
    for kernel in kernels:
        if kernel.resources:
            users.setdefault(kernel.source, []).append(f"#{kernel.index} {chain(kernel.ops)}")
    for source, names in users.items():
        yield from (f"# {_listed(names)}", *source.splitlines(), "")


def guard_lines(report: Report) -> list[str]:
    """The guards on values, those nearest the user's own code first, and a count of the rest."""
    on_values = [g for g in dict.fromkeys(report.guards) if not _ROUTINE_GUARD.search(g)]
    lines = sorted(on_values, key=lambda guard: guard.split(" ")[0].count("."))[:_MOST_GUARDS]
    if unlisted := len(report.guards) - len(lines):
        lines.append(f"and {unlisted:,} more, mostly that no code or layer was replaced")
    return lines


def _section(title: str, lines: Iterable[str]) -> list[str]:
    body = [f"  {line}" for line in lines]
    return ["", title, *body] if body else []


def kernel_lines(kernels: list[KernelReport]) -> Iterator[str]:
    within: tuple[str, ...] = ()
    for kernel in kernels:
        for depth, name in enumerate(kernel.within):
            if within[: depth + 1] != kernel.within[: depth + 1]:
                yield f"{'    ' * depth}{name}:"
        within = kernel.within
        yield from ("    " * len(within) + line for line in _kernel(kernel))


def _kernel(kernel: KernelReport) -> Iterator[str]:
    flops = f", {quantity(kernel.flops, 'FLOP')}" if kernel.flops else ""
    yield f"#{kernel.index} {' + '.join(kernel.ops)}  [{kernel.algorithm}{flops}]"
    if needs := kernel.resources:
        yield f"    {needs.registers} registers, {needs.shared_bytes:,} bytes of shared memory"
    yield f"    {_listed(kernel.inputs) or '()'} -> {_listed(kernel.outputs)}"
    places = (f"{op.module}  {short_location(op.location)}".strip() for op in kernel.operations)
    yield from (f"    {where}" for where in dict.fromkeys(places) if where)
