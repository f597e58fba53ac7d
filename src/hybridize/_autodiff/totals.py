"""Gradients under construction: sums whose terms are added up as late as possible.

A term that fills only a part of its tensor is written straight into the sum, and products are
joined into one. Both keep the gradient of a loop linear in its number of trips.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hybridize._ir import Dim, TensorType, Value, dtypes
from hybridize._ops import creation, dispatch, elementwise, gathering, movement, products
from hybridize._ops.tensor import Tensor
from hybridize._ops.trace import Trace

# Boolean scalars. A term counts on the runs where any of them is true, or always if there are none.
Flags = tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Term:
    """Where its flags say that it does not count, `grad` is zeros if `clean`, else anything.

    The tape never visits an op that the loss did not reach. A graph runs its rule on zeros, which
    can give NaN, so such a term must be masked before it meets another.
    """

    grad: Tensor
    flags: Flags = ()
    clean: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(Term):
    """The gradient of what `op` read."""

    op: movement.Slice


@dataclass(frozen=True, eq=False, kw_only=True)
class Picks(Term):
    """The gradient of what a `Take` read."""

    axis: int
    indices: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Product(Term):
    """`left.mT @ grad`. It is clean if both factors are; `zeroed` is one that is, if known."""

    left: Tensor
    zeroed: Tensor | None = None

    def transposed(self) -> Product:
        return replace(self, grad=self.left, left=self.grad)

    def mask_for(self, factor: Tensor) -> Flags:
        return () if self.clean or factor is self.zeroed else self.flags


def either(terms: Iterable[Term]) -> Flags:
    flags = [term.flags for term in terms]
    return tuple(dict.fromkeys(sum(flags, ()))) if all(flags) else ()


def flag_of(trace: Trace, flags: Flags) -> Tensor:
    if not flags:
        return creation.number(True, dtypes.bool_)
    return functools.reduce(operator.or_, map(trace.wrap, flags))


def masked(trace: Trace, tensor: Tensor, flags: Flags) -> Tensor:
    return elementwise.where(flag_of(trace, flags), tensor, 0) if flags else tensor


def cleaned(trace: Trace, term: Term) -> Term:
    if term.clean or not term.flags:
        return term
    if isinstance(term, Product):
        left, grad = (masked(trace, x, term.mask_for(x)) for x in (term.left, term.grad))
        return Product(grad, term.flags, left=left)
    return replace(term, grad=masked(trace, term.grad, term.flags), clean=True)


def fitted(trace: Trace, tensor: Tensor, type: TensorType) -> Tensor:
    """The tensor under a type whose sizes are known to be equal to its own at run time."""
    shape = trace.refine_type(type).shape
    return tensor if tensor.type.shape == shape else movement.reshape_unchecked(tensor, shape)


def add_up(trace: Trace, terms: Sequence[Term], type: TensorType) -> Term:
    """One plain term for the sum of several."""
    if len(terms) == 1 and terms[0].__class__ is Term:
        return terms[0]
    flags = either(terms)
    if any(set(term.flags) != set(flags) for term in terms):
        terms = [cleaned(trace, term) for term in terms]
    windows = [term for term in terms if isinstance(term, Window)]
    dense = [term.grad for term in terms if term.__class__ is Term]
    dense += _multiplied([term for term in terms if isinstance(term, Product)])
    if (tiled := _tiled(windows, type)) is not None:
        dense, windows = [*dense, tiled], []
    dense = [fitted(trace, part, type) for part in dense]
    total = functools.reduce(operator.add, dense) if dense else creation.zeros(type)
    for position, window in enumerate(windows):
        part = window.grad
        if dense or position:
            part = dispatch.apply(window.op, total) + part
        total = dispatch.apply(movement.UpdateSlice(window.op.starts, window.op.steps), total, part)
    for term in terms:
        if isinstance(term, Picks):
            scatter = gathering.Scatter(term.axis, True)
            total = dispatch.apply(scatter, total, term.indices, term.grad)
    return Term(total, flags, all(term.clean or not term.flags for term in terms))


def _multiplied(terms: Sequence[Product]) -> list[Tensor]:
    pairs = [(term.left, term.grad) for term in terms]
    if len(pairs) > 2:  # an unrolled loop: copying the factors together pays
        lefts, rights = zip(*pairs, strict=True)
        pairs = [(movement.concat(lefts), movement.concat(rights))]
    return [products.matrix_transpose(left) @ right for left, right in pairs]


def _tiled(windows: Sequence[Window], type: TensorType) -> Tensor | None:
    """The windows joined, if they lie side by side and cover the tensor: a split's gradient."""
    if len(windows) < 2 or any(step != 1 for window in windows for step in window.op.steps):
        return None
    axes = {
        axis
        for window in windows
        for axis, size in enumerate(type.shape)
        if (window.op.starts[axis], window.op.shape[axis]) != (0, size)
    }
    if len(axes) != 1:
        return None
    axis = axes.pop()
    by_start = {window.op.starts[axis]: window for window in windows}
    end: Dim = 0
    parts = []
    while (window := by_start.pop(end, None)) is not None:
        parts.append(window.grad)
        end = end + window.op.shape[axis]
    if len(parts) < len(windows) or end != type.shape[axis]:
        return None
    return movement.concat(parts, axis)


class Totals:
    """The terms found so far for the gradient of each value."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.terms: dict[Value, list[Term]] = {}

    def __contains__(self, value: Value) -> bool:
        return value in self.terms

    def add(self, value: Value, term: Term) -> None:
        terms = self.terms.setdefault(value, [])
        if term.__class__ is not Term:
            terms.append(term)
            return
        grad = fitted(self.trace, term.grad, value.type)
        term = term if grad is term.grad else replace(term, grad=grad)
        # Whole tensors are added at once, so that only one of them stays alive.
        if terms and terms[0].__class__ is Term:
            term = add_up(self.trace, [terms.pop(0), term], value.type)
        terms.insert(0, term)

    def pop(self, value: Value) -> Term | None:
        """The whole gradient, as one plain term."""
        terms = self.terms.pop(value, None)
        return add_up(self.trace, terms, value.type) if terms else None

    def pop_products(self, value: Value) -> list[Product]:
        terms = self.terms.pop(value, [])
        if others := [term for term in terms if not isinstance(term, Product)]:
            self.terms[value] = others
        return [term for term in terms if isinstance(term, Product)]

    def pop_all_but_products(self, value: Value) -> Term | None:
        kept = self.pop_products(value)
        total = self.pop(value)
        for product in kept:
            self.add(value, product)
        return total
