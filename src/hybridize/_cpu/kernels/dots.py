"""Integer dot products within 32-bit lanes, with the best instruction of each target."""

from __future__ import annotations

from hybridize._cpu.codegen.builder import Val
from hybridize._cpu.target import Target


def retyped(x: Val, element: str) -> Val:
    """The same bits as integers of another width."""
    lanes = x.lanes * int(x.element[1:]) // int(element[1:])
    kind = element if lanes == 1 else f"<{lanes} x {element}>"
    return x if element == x.element else x.builder.emit(element, f"bitcast {x} to {kind}", lanes)


def _x86(target: Target, names: tuple[str, str, str], element: str, *operands: Val) -> Val:
    """An instruction that adds neighbouring products. `names` are for 128, 256 and 512 bits."""
    name = names[target.vector_bytes // 32]
    return operands[0].builder.call(
        f"llvm.x86.{name}", element, *operands, lanes=operands[0].lanes // 2
    )


def word_pairs(target: Target, x: Val, y: Val) -> Val:
    """In each lane, the sum of the products of its two signed 16-bit halves."""
    if target.is_x86:
        names = ("sse2.pmadd.wd", "avx2.pmadd.wd", "avx512.pmaddw.d.512")
        return _x86(target, names, "i32", retyped(x, "i16"), retyped(y, "i16"))
    b, (x, y) = x.builder, (retyped(v, "i16").to("i32", "sext") for v in (x, y))
    terms = x * y
    even, odd = (b.shuffle(terms, terms, range(at, terms.lanes, 2)) for at in (0, 1))
    sums: Val = even + odd
    return sums


def byte_pairs(target: Target, unsigned: Val, signed: Val) -> Val:
    """With AVX2: in each 16 bits, the sum of the products of two bytes. It must not overflow."""
    names = ("", "avx2.pmadd.ub.sw", "avx512.pmaddubs.w.512")
    return _x86(target, names, "i16", retyped(unsigned, "i8"), retyped(signed, "i8"))


def add_byte_quads(total: Val, unsigned: Val, signed: Val) -> Val:
    """With the target's `dot_feature`: `total` plus the four products of bytes in each lane."""
    name = f"llvm.x86.avx512.vpdpbusd.{32 * total.lanes}"
    operands = total, retyped(unsigned, "i8"), retyped(signed, "i8")
    return total.builder.call(name, "i32", *operands, lanes=total.lanes)
