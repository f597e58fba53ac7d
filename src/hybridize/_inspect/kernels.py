"""The kernels of a plan, described in the user's terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from hybridize._compiler.backend import GeneratedCode, KernelCode, Resources
from hybridize._compiler.placement import VIEWS
from hybridize._compiler.schedule import Kernel, Schedule
from hybridize._errors import Location
from hybridize._inspect.wording import chain, place, user_name
from hybridize._ir import Block, Dim, Graph, Node, Source, Symbol, sizes
from hybridize._ir.printer import Printer
from hybridize._ops.checks import Check, CheckSize
from hybridize._ops.control import While
from hybridize._ops.creation import Constant, SizeValue
from hybridize._ops.op import Array
from hybridize._printable import printable
from hybridize._runtime.executable import Variant

Known = Mapping[Symbol, Dim]
BOOKKEEPING = (Constant, SizeValue, CheckSize, Check)
_described: WeakKeyDictionary[Variant, dict[Kernel, KernelReport]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Operation:
    """One operation as the user wrote it."""

    name: str
    module: str
    location: Location | None
    _source: Source = field(repr=False, compare=False)


@dataclass(frozen=True, eq=False)
class KernelReport:
    """One native kernel. `flops` and `bytes` are for one run, and None if only the run knows."""

    index: int
    operations: tuple[Operation, ...]
    algorithm: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The branches and loops around it, outermost first.
    within: tuple[str, ...]
    flops: int | None
    bytes: int | None
    _kernel: Kernel = field(repr=False)
    _code: KernelCode = field(repr=False)

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(operation.name for operation in self.operations)

    @property
    def module(self) -> str:
        return self._lead.module

    @property
    def location(self) -> Location | None:
        return self._lead.location

    @property
    def _lead(self) -> Source:
        return _lead_source(self._kernel)

    @property
    def source(self) -> str:
        """LLVM's IR for a CPU, and Triton for a GPU."""
        return self._code.source()

    llvm_ir = source

    @property
    def resources(self) -> Resources | None:
        """On a GPU: `registers`, `shared_bytes` and `spilled_bytes`. It compiles the kernels."""
        return self._code.resources()

    @property
    def assembly(self) -> str:
        return self._code.assembly()

    def __str__(self) -> str:
        return printable(f"#{self.index} {chain(self.ops)}{place(self.module, self.location)}")

    def to_dict(self) -> dict[str, Any]:
        plain = ("index", "ops", "algorithm", "inputs", "outputs", "within", "flops", "bytes")
        operations = [
            {"name": op.name, "module": op.module, "location": location_text(op.location)}
            for op in self.operations
        ]
        return {name: getattr(self, name) for name in plain} | {
            "module": self.module,
            "location": location_text(self.location),
            "operations": operations,
            **({"source": self.source, **needs._asdict()} if (needs := self.resources) else {}),
        }


def location_text(location: Location | None) -> str | None:
    return str(location) if location else None


def _lead_source(kernel: Kernel) -> Source:
    """The operation that a kernel is known by: the one that does most of its work."""
    return kernel.anchor.source if kernel.anchor else kernel.sources[0]


def _only_moves(node: Node) -> bool:
    return isinstance(node.op, VIEWS) or node.op.only_packs


def _operations(kernel: Kernel, computing: set[Source]) -> tuple[Operation, ...]:
    """A kernel that only lays data out for an operation does not carry that operation out."""
    sources = kernel.sources
    if all(map(_only_moves, kernel.nodes)):
        sources = [source for source in sources if source not in computing]
    if not sources:
        lead = _lead_source(kernel)
        return (Operation("pack" if kernel.anchor else "copy", lead.module, lead.location, lead),)
    return tuple(Operation(user_name(s.operation), s.module, s.location, s) for s in sources)


def known_sizes(graph: Graph, arrays: Sequence[Array]) -> dict[Symbol, Dim]:
    """The free sizes of a graph's inputs, for these arguments."""
    return {
        symbol: int(array) if axis is None else array.shape[axis]
        for value, array in zip(graph.parameters, arrays, strict=False)
        for symbol, axis in value.defines.items()
    }


def number(dim: Dim, known: Known) -> int | None:
    value = sizes.substitute(dim, known)
    return value if isinstance(value, int) else None


def bytes_moved(kernel: Kernel, known: Known) -> int | None:
    """What a kernel reads and writes, counting each tensor once and whole."""
    total: Dim = 0
    for value in (*kernel.reads, *(kernel.outputs if kernel.base is None else ())):
        total = total + value.type.size * value.dtype.itemsize
    return number(total, known)


def with_first_trips(graph: Graph, known: Known) -> dict[Symbol, Dim]:
    """Adds the sizes that a loop may change, as they are when it starts."""
    found = dict(known)
    for node in graph.walk():
        if isinstance(node.op, While):
            starts = [*node.operands[2:]] * 2
            values = [*node.regions[0].parameters[1:], *node.results[1:]]
            for value, start in zip(values, starts, strict=True):
                for symbol, axis in value.defines.items():
                    if axis is not None:
                        found.setdefault(symbol, sizes.substitute(start.shape[axis], found))
    return found


def region_name(node: Node, position: int) -> str:
    return "loop" if isinstance(node.op, While) else ("if", "else")[position]


def _nested(
    schedule: Schedule, block: Block, within: tuple[str, ...]
) -> Iterator[tuple[Kernel, tuple[str, ...]]]:
    for step in schedule.steps[block]:
        if isinstance(step, Kernel):
            yield step, within
            continue
        for position, region in enumerate(step.regions):
            name = region_name(step, position) + place("", step.source.location)
            yield from _nested(schedule, region, (*within, name))


def describe_kernels(module: GeneratedCode, known: Known, printer: Printer) -> list[KernelReport]:
    reports, nodes = [], module.schedule.graph.walk()
    known = with_first_trips(module.schedule.graph, known)
    computing = {
        node.source for node in nodes if not (_only_moves(node) or isinstance(node.op, BOOKKEEPING))
    }
    for index, (kernel, within) in enumerate(_nested(module.schedule, module.schedule.graph, ())):
        code = module.codes[kernel]
        reports.append(
            KernelReport(
                index,
                _operations(kernel, computing),
                code.algorithm,
                tuple(printer.attribute(value.type) for value in kernel.reads if value.shape),
                tuple(printer.attribute(value.type) for value in kernel.outputs),
                within,
                number(code.flops, known),
                bytes_moved(kernel, known),
                kernel,
                code,
            )
        )
    return reports


def reports_by_kernel(variant: Variant) -> dict[Kernel, KernelReport]:
    """For monitors, which are given the compiler's kernels."""
    if variant not in _described:
        reports = describe_kernels(variant.plan.main, {}, Printer())
        _described[variant] = {report._kernel: report for report in reports}
    return _described[variant]


def count_fusions(kernels: list[KernelReport]) -> dict[tuple[str, ...], int]:
    return dict(Counter(kernel.ops for kernel in kernels if len(kernel.ops) > 1).most_common())
