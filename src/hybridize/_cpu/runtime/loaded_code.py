"""A graph's machine code, callable on arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from hybridize._compiler.backend import Monitor, NeedsPlan, Record, Spent
from hybridize._cpu.codegen import cpython, units
from hybridize._cpu.runtime import abi, bridge
from hybridize._cpu.runtime.abi import Status
from hybridize._cpu.runtime.callbacks import Context, Site
from hybridize._host import threads
from hybridize._ir import Block, Node, Source, TensorType, Value
from hybridize._ops.checks import Check, CheckSize
from hybridize._ops.op import Array
from hybridize._ops.yielding import Yield

_MOST_CACHED_BYTES = 4 << 20  # of constants


@dataclass
class Binary:
    """All that it takes to run a compiled graph. That from the cache has `sites` only for yields."""

    unit: units.Unit | units.Cached
    inputs: bridge.Kinds
    results: bridge.Kinds
    # The inputs, by position among them, that a result may be written over.
    reusable: Sequence[int]
    slots: int
    constants: Sequence[Array]
    sites: Mapping[int, Site]

    def load(self) -> LoadedGraph:
        return LoadedGraph(self)

    def record(self) -> Record | None:
        assert isinstance(self.unit, units.Unit)
        ops = {index: getattr(site.step, "op", None) for index, site in self.sites.items()}
        is_plain = all(type(op) in (Check, CheckSize, Yield) for op in ops.values())
        if not is_plain or sum(array.nbytes for array in self.constants) > _MOST_CACHED_BYTES:
            return None
        return {
            "units": [[u.key, u.exports, [n.key for n in u.needs]] for u in self.unit.closure()],
            "inputs": [(dtype.str, rank) for dtype, rank in self.inputs],
            "results": [(dtype.str, rank) for dtype, rank in self.results],
            "reusable": self.reusable,
            "slots": self.slots,
            "constants": [(a.dtype.str, a.shape, a.tobytes().hex()) for a in self.constants],
            "yields": [
                (i, op.site, op.draws, [(v.dtype.str, v.type.rank) for v in self.sites[i].values])
                for i, op in ops.items()
                if isinstance(op, Yield)
            ],
        }

    @staticmethod
    def restored(record: Record) -> Binary:
        known: dict[str, units.Cached] = {}
        for key, exports, needs in record["units"]:
            unit = known[key] = units.Cached(key, tuple(exports), tuple(known[n] for n in needs))
        inputs, results = ([(np.dtype(d), r) for d, r in record[k]] for k in ("inputs", "results"))
        constants = [
            np.frombuffer(bytes.fromhex(data), dtype).reshape(shape)
            for dtype, shape, data in record["constants"]
        ]
        sites = {i: _yield_site(Yield(*fields), kinds) for i, *fields, kinds in record["yields"]}
        return Binary(unit, inputs, results, record["reusable"], record["slots"], constants, sites)


def _yield_site(op: Yield, kinds: Sequence[tuple[str, int]]) -> Site:
    """The host needs only the dtypes and ranks of a yield's operands."""
    block = Block()
    types = [TensorType(np.dtype(dtype), (2,) * rank) for dtype, rank in kinds]
    node = Node(op, tuple(Value(type, block) for type in types), Source("yield"))
    node.results = tuple(Value(type, block) for type in op.infer(*types))
    return Site(node, (), node.operands)


def dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else np.asarray(array, order="C")


class Table:
    """The addresses of fixed arrays, which it keeps alive. It must not outlive the weights."""

    def __init__(self, arrays: Sequence[Array | None], expected: Sequence[int] = ()) -> None:
        self.arrays = [None if array is None else dense(array) for array in arrays]
        self.expected = expected
        self._fixed = cpython.words(
            [0 if a is None else cpython.address_of(a) for a in self.arrays]
        )
        self.words = bridge.table_words(self._fixed, expected)


class LoadedGraph:
    def __init__(self, binary: Binary) -> None:
        self.binary = binary
        self._loaded = units.load(binary.unit)
        self._idle: list[tuple[Any, Context, bridge.Bridge]] = []

    def bind(self, fixed: Sequence[Array | None], expected: Sequence[int] = ()) -> Table:
        return Table([*fixed, *self.binary.constants], expected)

    def __call__(
        self,
        arrays: list[Array],
        bound: Table,
        monitor: Monitor | None = None,
        spent: Spent | None = None,
    ) -> list[Array] | None:
        try:
            state = self._idle.pop()
        except IndexError:
            state = self._new_state()
        if monitor is not None:
            state[1].callback.monitor = monitor
        offer = () if spent is None else (spent.cells, spent.holders, spent.finished)
        found = state[0](arrays, bound.words, threads.chosen or threads.get_num_threads(), offer)
        if type(found) is int:
            if found != bridge.MISFIT:
                self._fail(state[1], found)
            found = None
        if monitor is not None:
            state[1].callback.monitor = None
        self._idle.append(state)
        return found

    def _new_state(self) -> tuple[Any, Context, bridge.Bridge]:
        binary = self.binary
        context = Context(binary.sites, binary.slots)
        code = self._loaded.addresses[binary.unit.exports[0]]
        made = bridge.Bridge(code, context.address, binary.inputs, binary.results, binary.reusable)
        return made.call, context, made

    def free_scratch(self) -> None:
        self._idle = []

    def _fail(self, context: Context, status: int) -> NoReturn:
        """The context is dropped, and its scratch memory with it."""
        error, context.callback.error = context.callback.error, None
        if error is None and status == Status.STOPPED:
            raise NeedsPlan
        if error is None:
            kind, message = abi.FAILURES[Status(status)]
            error = kind(message)
        try:
            raise error.with_traceback(None) if isinstance(error, KeyboardInterrupt) else error
        finally:
            del error
