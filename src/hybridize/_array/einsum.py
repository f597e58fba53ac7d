"""`einsum`, as transposes, sums and matrix products."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from hybridize._array.calling import public
from hybridize._array.products import diagonal
from hybridize._errors import ArgumentError, ShapeError
from hybridize._ir import Dim, sizes
from hybridize._ops import checks, elementwise, movement, products, reductions
from hybridize._ops.tensor import Tensor

__all__ = ["einsum"]

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")


class _Term(NamedTuple):
    """A tensor with a label for each axis. Those under an ellipsis are "-1", "-2" and so on."""

    tensor: Tensor
    labels: list[str]

    def size(self, label: str) -> Dim:
        return self.tensor.type.shape[self.labels.index(label)]

    def ordered(self, labels: Sequence[str]) -> Tensor:
        order = [self.labels.index(label) for label in labels]
        return self.tensor if order == sorted(order) else movement.transpose(self.tensor, order)


def _labels(text: str, unnamed: int) -> list[str]:
    before, dots, after = text.partition("...")
    return [*before, *(map(str, range(-unnamed, 0)) if dots else ()), *after]


def _parse(equation: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    inputs, arrow, output = equation.partition("->")
    texts = inputs.split(",")
    if not _EQUATION.fullmatch(equation) or len(texts) != len(operands):
        raise ArgumentError(
            f"{equation!r} is not an equation for {len(operands)} operands. "
            "Write letters for each, as in 'ij,jk->ik'."
        )
    terms, widest = [], 0
    for text, x in zip(texts, operands, strict=True):
        unnamed = x.ndim - len(text.replace("...", ""))
        if unnamed < 0 or (unnamed and "..." not in text):
            raise ShapeError(
                f"einsum cannot label shape {x.type.shape} {text!r}. Use a letter per axis."
            )
        terms.append(_Term(x, _labels(text, unnamed)))
        widest = max(widest, unnamed)
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    letters = output.replace("...", "")
    if len(set(letters)) < len(letters) or not set(letters) <= set(inputs):
        raise ArgumentError(
            f"Each letter of the result of {equation!r} must be one of an input, once."
        )
    return terms, _labels(output, widest)


def _without_repeats(term: _Term) -> _Term:
    """Take the diagonal wherever a label recurs."""
    for label in dict.fromkeys(term.labels):
        while term.labels.count(label) > 1:
            pair = [axis for axis, each in enumerate(term.labels) if each == label][:2]
            rest = [axis for axis in range(len(term.labels)) if axis not in pair]
            shape = term.tensor.type.shape
            message = f"einsum has two sizes for {label!r} in shape {{}}. They must be equal."
            size = checks.require_equal(shape[pair[0]], shape[pair[1]], message, shape)
            square = movement.transpose(term.tensor, rest + pair)
            square = movement.reshape_unchecked(square, [*(shape[a] for a in rest), size, size])
            term = _Term(diagonal(square), [*(term.labels[axis] for axis in rest), label])
    return term


def _broadcast(terms: Sequence[_Term]) -> list[_Term]:
    """Give each label one size."""
    common = {}
    for label in dict.fromkeys(label for term in terms for label in term.labels):
        found = [(term.size(label),) for term in terms if label in term.labels]
        name = f"einsum, for {label!r}," if label.isalpha() else "einsum, for '...',"
        (common[label],) = movement.broadcast_shapes(name, found)
    shapes = [tuple(common[label] for label in term.labels) for term in terms]
    return [
        t
        if t.tensor.type.shape == shape
        else _Term(movement.broadcast_to(t.tensor, shape), t.labels)
        for t, shape in zip(terms, shapes, strict=True)
    ]


def _summed(term: _Term, kept: Collection[str]) -> _Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in kept)
    if not axes:
        return term
    total = reductions.sum(term.tensor, axes, dtype=term.tensor.dtype)
    return _Term(total, [label for label in term.labels if label in kept])


def _contract(a: _Term, b: _Term, kept: set[str]) -> _Term:
    a, b = _summed(a, kept | {*b.labels}), _summed(b, kept | {*a.labels})
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label in b.labels and label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, first: list[str], second: list[str]) -> Tensor:
        sides = [sizes.product(map(term.size, group)) for group in (first, second)]
        arranged = term.ordered(batch + first + second)
        return movement.reshape_unchecked(arranged, [*map(term.size, batch), *sides])

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    result = products.matmul(left, right) if inner else left * right
    shape = [*map(a.size, batch + rows), *map(b.size, columns)]
    return _Term(movement.reshape_unchecked(result, shape), batch + rows + columns)


@public
def einsum(equation: str, /, *operands: Any) -> Tensor:
    """Sum products as an equation such as "bij,bjk->bik" says, joining operands left to right."""
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    terms, output = _parse(equation.replace(" ", ""), elementwise.promoted(operands))
    result, *rest = _broadcast([_without_repeats(term) for term in terms])
    while rest:
        term = rest.pop(0)
        result = _contract(result, term, {*output, *(c for later in rest for c in later.labels)})
    return _summed(result, output).ordered(output).clone()
