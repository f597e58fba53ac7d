"""Symbolic sizes: interned integer polynomials over symbols.

A `Dim` is an `int` or a `Size`. Sizes are kept in one normal form, so `==` tells whether two are the
same expression. Two that are not the same may still be equal at run time: ask `known_equal`, which
answers True, False or None (unknown).
"""

from __future__ import annotations

import functools
import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from hybridize._locks import new_lock

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[Any, Size] = weakref.WeakValueDictionary()
_interning = new_lock()


class Size:
    """An integer that is known only at run time."""

    __slots__ = ("__weakref__", "bounds", "serial")
    bounds: tuple[float, float]

    def __init__(self) -> None:
        self.serial = next(_serials)

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        raise NotImplementedError

    def __add__(self, other: Dim) -> Dim:
        return _combine(self, other, 1)

    __radd__ = __add__

    def __sub__(self, other: Dim) -> Dim:
        return _combine(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _combine(other, self, -1)

    def __neg__(self) -> Dim:
        return _combine(0, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        if other == 1:
            return self
        total: Terms = {}
        for (left, a), (right, b) in itertools.product(terms(self).items(), terms(other).items()):
            factors = tuple(sorted(left + right, key=_serial))
            total[factors] = total.get(factors, 0) + a * b
        return from_terms(total)

    __rmul__ = __mul__

    def __floordiv__(self, other: Dim) -> Dim:
        return floor_div(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return self - other * floor_div(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return other - self * floor_div(other, self)

    def __bool__(self) -> bool:
        raise TypeError(f"the size {self} is not known yet, so it has no truth value")

    def __repr__(self) -> str:
        return format_dim(self)

    def __deepcopy__(self, memo: object) -> Size:
        return self


Dim = int | Size
Shape = tuple[Dim, ...]
Terms = dict[tuple[Size, ...], int]


class Symbol(Size):
    """A free size. It is never negative unless `signed`."""

    __slots__ = ("name",)

    def __init__(self, name: str | None = None, *, signed: bool = False) -> None:
        super().__init__()
        self.name = name
        self.bounds = (-math.inf if signed else 0, math.inf)

    @property
    def signed(self) -> bool:
        return self.bounds[0] < 0

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return (self,)


class _Compound(Size):
    __slots__ = ("_symbols",)
    _symbols: tuple[Symbol, ...]

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        return self._symbols


class Call(_Compound):
    """`floordiv`, `min`, `max` or `broadcast` of other sizes: an atom of the polynomials."""

    __slots__ = ("arguments", "function")

    def __init__(self, function: str, arguments: Shape) -> None:
        super().__init__()
        self.function, self.arguments = function, arguments
        self._symbols = symbols_in(arguments)
        self.bounds = _call_bounds(function, [bounds(a) for a in arguments])


class Polynomial(_Compound):
    """A sum of products of atoms, each with an integer coefficient."""

    __slots__ = ("terms",)

    def __init__(self, items: Iterable[tuple[tuple[Size, ...], int]]) -> None:
        super().__init__()
        self.terms: Terms = dict(items)
        self._symbols = symbols_in(atom for factors in self.terms for atom in factors)
        ranges = [_term_bounds(*term) for term in self.terms.items()]
        self.bounds = (sum(low for low, _ in ranges), sum(high for _, high in ranges))


def _serial(dim: Dim) -> int:
    return dim.serial if isinstance(dim, Size) else -1


def _intern(kind: Callable[..., Size], *key: Any) -> Size:
    with _interning:
        size = _interned.get(key)
        if size is None:
            size = _interned[key] = kind(*key)
        return size


def terms(dim: Dim) -> Terms:
    """A size as `{factors: coefficient}`. The result must not be changed."""
    if isinstance(dim, Polynomial):
        return dim.terms
    if isinstance(dim, Size):
        return {(dim,): 1}
    return {(): int(dim)} if dim else {}


def from_terms(total: Terms) -> Dim:
    items = [item for item in total.items() if item[1]]
    if not items:
        return 0
    if len(items) == 1:
        factors, coefficient = items[0]
        if not factors:
            return coefficient
        if len(factors) == 1 and coefficient == 1:
            return factors[0]
    items.sort(key=lambda item: (-len(item[0]), [atom.serial for atom in item[0]]))
    return _intern(Polynomial, tuple(items))


def _combine(a: Dim, b: Dim, sign: int) -> Dim:
    if b == 0 and isinstance(a, Size):
        return a
    total = dict(terms(a))
    for factors, coefficient in terms(b).items():
        total[factors] = total.get(factors, 0) + sign * coefficient
    return from_terms(total)


def symbols_in(dims: Iterable[Dim]) -> tuple[Symbol, ...]:
    return tuple({s: None for dim in dims if isinstance(dim, Size) for s in dim.symbols})


def bounds(dim: Dim) -> tuple[float, float]:
    """The least and the greatest value that a size can take, as far as is known."""
    return dim.bounds if isinstance(dim, Size) else (dim, dim)


def _term_bounds(factors: tuple[Size, ...], coefficient: int) -> tuple[float, float]:
    low: float = coefficient
    high: float = coefficient
    for atom in factors:
        corners = [a * b if a and b else 0 for a in (low, high) for b in atom.bounds]
        low, high = min(corners), max(corners)
    return low, high


def _call_bounds(function: str, ranges: list[tuple[float, float]]) -> tuple[float, float]:
    lows, highs = zip(*ranges, strict=True)
    if function == "min":
        return min(lows), min(highs)
    if function == "max":
        return max(lows), max(highs)
    if function == "broadcast":
        return max(0, min(lows)), max(highs)
    if lows[1] == highs[1] > 0:
        low, high = (v if math.isinf(v) else v // lows[1] for v in ranges[0])
        return low, high
    return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)


def known_equal(a: Dim, b: Dim) -> bool | None:
    if a == b:
        return True
    low, high = bounds(a - b)
    return False if low > 0 or high < 0 else None


def known_at_least(a: Dim, b: Dim) -> bool | None:
    low, high = bounds(a - b)
    return True if low >= 0 else False if high < 0 else None


def floor_div(a: Dim, b: Dim) -> Dim:
    """Python's `//`, but 0 where `b` is 0: whoever divides checks that first."""
    if isinstance(b, Size):
        exact = exact_quotient(a, b)
        return _intern(Call, "floordiv", (a, b)) if exact is None else exact
    if b <= 0:
        return floor_div(-a, -b) if b else 0
    if not isinstance(a, Size):
        return a // b
    whole = from_terms({f: c // b for f, c in terms(a).items() if not f or c % b == 0})
    rest = a - whole * b
    if not isinstance(rest, Size):
        return whole
    common = math.gcd(b, *terms(rest).values())
    rest, b = from_terms({f: c // common for f, c in terms(rest).items()}), b // common
    offset = terms(rest).get((), 0)
    inner = rest - offset
    if isinstance(inner, Call) and inner.function == "floordiv":
        top, bottom = inner.arguments
        if isinstance(bottom, int):
            return whole + floor_div(top + offset * bottom, bottom * b)
    return whole + _intern(Call, "floordiv", (rest, b))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` where one polynomial divides the other, else None."""
    if b == 0:
        return None
    lead, scale = next(iter(terms(b).items()))
    quotient: Dim = 0
    while a != 0:
        factors, coefficient = next(iter(terms(a).items()))
        left = list(factors)
        for atom in lead:
            if atom not in left:
                return None
            left.remove(atom)
        if coefficient % scale:
            return None
        step = from_terms({tuple(left): coefficient // scale})
        quotient, a = quotient + step, a - step * b
    return quotient


def ceil_div(a: Dim, b: Dim) -> Dim:
    """`a / b` rounded up, for positive `b`."""
    return floor_div(a + b - 1, b)


def _extreme(function: str, a: Dim, b: Dim) -> Dim:
    for larger, smaller in ((a, b), (b, a)):
        if known_at_least(larger, smaller):
            return larger if function == "max" else smaller
        if isinstance(larger, Call) and larger.function == function and smaller in larger.arguments:
            return larger
    return _intern(Call, function, tuple(sorted((a, b), key=_serial)))


def smaller(a: Dim, b: Dim) -> Dim:
    return _extreme("min", a, b)


def larger(a: Dim, b: Dim) -> Dim:
    return _extreme("max", a, b)


def is_negative(dim: Dim) -> Dim:
    """1 where the size is below zero, else 0."""
    return smaller(1, larger(0, -dim))


def broadcast(*dims: Dim) -> Dim:
    """The size that these broadcast to, given that they do: the one that is not 1."""
    parts: dict[Dim, None] = {}
    for dim in dims:
        nested = isinstance(dim, Call) and dim.function == "broadcast"
        parts.update(dict.fromkeys(dim.arguments if isinstance(dim, Call) and nested else (dim,)))
    ordered = sorted((part for part in parts if part != 1), key=_serial)
    for part in ordered:
        if known_equal(part, 1) is False:
            return part
    if len(ordered) < 2:
        return ordered[0] if ordered else 1
    return _intern(Call, "broadcast", tuple(ordered))


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def dense_strides(shape: Sequence[Dim]) -> Shape:
    """In elements, for a contiguous array whose last axis varies fastest."""
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))


FUNCTIONS: dict[str, Callable[..., Dim]] = {
    "floordiv": floor_div,
    "min": smaller,
    "max": larger,
    "broadcast": broadcast,
}


def substitute(dim: Dim, known: Mapping[Symbol, Dim]) -> Dim:
    """Replace symbols. With a number for every symbol, this evaluates the size."""
    if not isinstance(dim, _Compound):
        return known.get(dim, dim) if isinstance(dim, Symbol) else dim
    values = tuple([known.get(symbol, symbol) for symbol in dim.symbols])
    return dim if values == dim.symbols else _with_values(dim, values)


@functools.lru_cache(maxsize=1024)
def _with_values(dim: Size, values: Shape) -> Dim:
    """Most nodes of a graph have the sizes of their neighbours."""
    return _substituted(dim, dict(zip(dim.symbols, values, strict=True)), {})


def _substituted(dim: Dim, known: Mapping[Symbol, Dim], done: dict[Dim, Dim]) -> Dim:
    """Sizes share their parts, so without `done` this would take exponential time."""
    if not isinstance(dim, Size):
        return dim
    if isinstance(dim, Symbol):
        return known.get(dim, dim)
    if dim in done:
        return done[dim]
    if all(known.get(symbol, symbol) is symbol for symbol in dim.symbols):
        return dim
    total: Dim = 0
    if isinstance(dim, Call):
        total = FUNCTIONS[dim.function](*(_substituted(a, known, done) for a in dim.arguments))
    else:
        for factors, coefficient in terms(dim).items():
            total = total + coefficient * product(_substituted(a, known, done) for a in factors)
    done[dim] = total
    return total


def substitute_shape(shape: Shape, known: Mapping[Symbol, Dim]) -> Shape:
    return tuple(substitute(dim, known) for dim in shape)


def coefficient_of(dim: Dim, symbol: Symbol) -> Dim:
    """The factor of `symbol` in a size that is linear in it."""
    return from_terms(
        {
            tuple(atom for atom in factors if atom is not symbol): coefficient
            for factors, coefficient in terms(dim).items()
            if symbol in factors
        }
    )


def _default_name(symbol: Symbol) -> str:
    return symbol.name or f"s{symbol.serial}"


def format_dim(dim: Dim, name: Callable[[Symbol], str] = _default_name) -> str:
    """A size as a Python expression."""
    if isinstance(dim, Symbol):
        return name(dim)
    if isinstance(dim, Call):
        if dim.function != "floordiv":
            return f"{dim.function}({', '.join(format_dim(a, name) for a in dim.arguments)})"
        return " // ".join(_format_factor(a, name) for a in dim.arguments)
    if not isinstance(dim, Polynomial):
        return str(dim)
    text = ""
    for factors, coefficient in dim.terms.items():
        parts = [str(abs(coefficient))] if abs(coefficient) != 1 or not factors else []
        parts += [_format_factor(atom, name) for atom in factors]
        text += (" - " if coefficient < 0 else " + ") + "*".join(parts)
    return text[3:] if text.startswith(" +") else "-" + text[3:]


def _format_factor(dim: Dim, name: Callable[[Symbol], str]) -> str:
    loose = isinstance(dim, Polynomial) or (isinstance(dim, Call) and dim.function == "floordiv")
    return f"({format_dim(dim, name)})" if loose else format_dim(dim, name)
