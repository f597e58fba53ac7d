"""A fused program, evaluated on one tile of its domain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from hybridize._compiler.program import Access, Instruction, KernelProgram, Store, merge_axes
from hybridize._cuda.kernels import arithmetic
from hybridize._cuda.kernels.writer import Axis, Writer, all_of, filled
from hybridize._ir import Dim, Shape, Value, dtypes, sizes

# The positions along the axes of a domain. Of axes that are stepped through as one, only the last
# is listed, and it counts through them all.
Point = Mapping[int, Axis]


def spread(
    w: Writer, flat: Axis, domain: Shape, axes: Iterable[int], accesses: Sequence[Access]
) -> dict[int, Axis]:
    """The point along `axes`, from a position that counts through all of them."""
    groups = merge_axes(domain, accesses, list(axes))
    shape = tuple(sizes.product(domain[axis] for axis in group) for group in groups)
    indices = w.unravel(flat.at, shape)
    return {group[-1]: Axis(at, flat.mask) for group, at in zip(groups, indices, strict=True)}


def scaled(w: Writer, index: str, stride: Dim) -> str:
    return index if stride == 1 else f"{index} * {w.size(stride)}"


def locate(w: Writer, access: Access, point: Point, tile: Sequence[Axis] = ()) -> Axis:
    """An access's offsets, with the mask of the axes that it steps along and of those in `tile`."""
    used = [(axis, access.strides[n]) for n, axis in point.items() if access.strides[n] != 0]
    masks = [axis.mask for axis, _ in used]
    used += [(axis, 0) for axis in tile if axis.mask not in masks]
    terms = [w.size(access.offset)] if access.offset != 0 or not used else []
    terms += [scaled(w, axis.at, stride) for axis, stride in used]
    return Axis(" + ".join(terms), all_of(*(axis.mask for axis, _ in used)))


class Evaluation:
    """Writes each instruction when its value is first asked for.

    `anchor` is the tile that a product or window has computed. `in_registers` may answer a load.
    """

    def __init__(
        self,
        w: Writer,
        program: KernelProgram,
        point: Point,
        anchor: str = "",
        in_registers: Callable[[Instruction], str | None] = lambda load: None,
    ) -> None:
        self.w, self.program, self.point = w, program, point
        self._anchor, self._in_registers = anchor, in_registers
        self._names: dict[int, str] = {}

    def __getitem__(self, position: int) -> str:
        if position not in self._names:
            instruction = self.program.instructions[position]
            self._names[position] = self.w.let(self._expression(instruction))
        return self._names[position]

    def _expression(self, instruction: Instruction) -> str:
        if instruction.kind == "anchor":
            return self._anchor
        if instruction.kind == "literal":
            return filled(instruction.subject, instruction.dtype)
        if instruction.kind == "load":
            return self._in_registers(instruction) or self._load(instruction.subject, instruction)
        if instruction.kind == "position":
            return f"{filled(0, dtypes.int64)} + ({self._locate(instruction).at})"
        operands = [self[operand] for operand in instruction.operands]
        if instruction.kind == "in_range":
            return f"({operands[0]} >= 0) & ({operands[0]} < {self.w.size(instruction.subject)})"
        dtype = self.program.instructions[instruction.operands[0]].dtype
        return arithmetic.apply(instruction.subject, dtype, operands)

    def _locate(self, instruction: Instruction) -> Axis:
        assert instruction.access is not None
        offset, mask = locate(self.w, instruction.access, self.point)
        for chosen, stride in instruction.access.indirect:
            offset += " + " + scaled(self.w, f"{self[chosen]}.to(tl.int32)", stride)
        return Axis(offset, mask)

    def _load(self, value: Value, load: Instruction) -> str:
        if not value.shape:
            return self.w.scalar(value)
        offset, mask = self._locate(load)
        assert load.access is not None
        guards = [self[guard] for guard in load.operands]
        if guards and not load.access.indirect:  # the offsets need the shape of the mask
            offset += "".join(f" + {guard}.to(tl.int32) * 0" for guard in guards)
        return self.w.load(value, offset, all_of(mask, *guards))

    def store(self, stores: Iterable[Store], tile: Sequence[Axis]) -> None:
        for store in stores:
            offset, mask = locate(self.w, store.access, self.point, tile)
            self.w.store(store.target, offset, self[store.instruction], mask)
