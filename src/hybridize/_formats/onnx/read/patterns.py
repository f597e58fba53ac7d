"""Finds layer normalisation, GELU, softmax and attention where an exporter spelled them out.

The rules read our own graph, in which the spellings of different opsets are already one. A rule
builds the composite from the pattern's inputs; the nodes it replaces are dropped if nothing else
needs them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hybridize._formats.onnx.read.known import current_trace
from hybridize._formats.onnx.read.operators.reduction import log_softmax
from hybridize._ir import Source, Value, sizes
from hybridize._ops import Tensor, creation, dispatch, elementwise, movement, products, reductions
from hybridize._ops.activations import Gelu, Softmax
from hybridize._ops.attention import Attention
from hybridize._ops.normalization import LayerNorm


def _plain(value: Value) -> Value:
    """The value behind reshapes that change nothing."""
    while (node := value.producer) and isinstance(node.op, movement.Reshape):
        if _shape(node.operands[0]) != _shape(value):
            break
        value = node.operands[0]
    return value


def _shape(value: Value) -> Any:
    return current_trace().refine_type(value.type).shape


def _tensor(value: Value) -> Tensor:
    return current_trace().wrap(value)


def _op(value: Value) -> Any:
    return value.producer.op if value.producer else None


def _operands(value: Value, name: str) -> tuple[Value, ...]:
    """The operands of the op of this name that made the value; none if another op did."""
    node = value.producer
    return tuple(map(_plain, node.operands)) if node and node.op.name == name else ()


def _pairs(value: Value, name: str) -> Iterator[tuple[Value, Value]]:
    """The operands of a binary op, in both orders if it commutes."""
    if operands := _operands(value, name):
        yield operands[0], operands[1]
        if name in ("add", "multiply"):
            yield operands[1], operands[0]


def _number(value: Value) -> Any:
    array = current_trace().constants.get(value)
    return array.item() if array is not None and array.size == 1 else None


def _is(number: float | None, expected: float, like: Value) -> bool:
    """Whether a constant is this one, to the rounding of its dtype."""
    tolerance = 2 * float(np.finfo(like.dtype).eps)
    return number is not None and math.isclose(number, expected, rel_tol=tolerance)


def _factors(value: Value, whole: Value | None = None, depth: int = 4) -> tuple[float, list[Value]]:
    """A product as a constant and its other factors. `whole` is not taken apart."""
    if (number := _number(value)) is not None:
        return number, []
    if value is not whole and depth:
        for left, right in _pairs(value, "multiply"):
            (a, first), (b, second) = (_factors(side, whole, depth - 1) for side in (left, right))
            return a * b, first + second
        for left, right in _pairs(value, "divide"):
            if divisor := _number(right):
                scale, factors = _factors(left, whole, depth - 1)
                return scale / divisor, factors
    return 1.0, [value]


def _is_product(value: Value, scale: float, factors: list[Value]) -> bool:
    found, parts = _factors(value, factors[0])
    return _is(found, scale, value) and sorted(map(id, parts)) == sorted(map(id, factors))


def _erf_argument(curve: Value) -> Value | None:
    """`x`, from `erf(x / sqrt(2))`."""
    for inner in _operands(curve, "erf"):
        for x in _factors(inner, depth=1)[1]:
            if _is_product(inner, math.sqrt(0.5), [x]):
                return x
    return None


def _tanh_argument(curve: Value) -> Value | None:
    """`x`, from `tanh(sqrt(2 / pi) * (x + 0.044715 * x**3))`."""
    for inner in _operands(curve, "tanh"):
        for total in _factors(inner, depth=1)[1]:
            for x, cube in _pairs(total, "add"):
                scaled = _is_product(inner, math.sqrt(2 / math.pi), [total])
                if scaled and _is_product(cube, 0.044715, [x] * 3):
                    return x
    return None


def _gelu(result: Value) -> Tensor | None:
    for gate in _factors(result, depth=2)[1]:
        for curve, one in _pairs(gate, "add"):
            exact = _erf_argument(curve)
            x = exact or _tanh_argument(curve)
            if x and _number(one) == 1 and _is_product(result, 0.5, [x, gate]):
                return dispatch.apply(Gelu(exact is None), _tensor(x))
    return None


def _trailing_mean(value: Value) -> tuple[Value, int] | None:
    """What this is the mean of, and over how many of its last axes."""
    for total, count in _pairs(value, "divide"):
        for x in _operands(total, "sum"):
            axes = _op(total).axes
            shape = _shape(x)
            first = len(shape) - len(axes)
            trailing = axes and axes == tuple(range(first, len(shape)))
            if trailing and _number(count) == sizes.product(shape[first:]):
                return x, len(axes)
    return None


def _centred(value: Value) -> tuple[Value, int] | None:
    for x, mean in _pairs(value, "subtract"):
        found = _trailing_mean(mean)
        if found and found[0] is x:
            return found
    return None


def _epsilon(deviation: Value, subject: tuple[Value, int]) -> Any:
    """`eps`, from `sqrt(mean((x - mean(x))**2) + eps)`."""
    for total in _operands(deviation, "sqrt"):
        for variance, epsilon in _pairs(total, "add"):
            found = _trailing_mean(variance)
            squared = _operands(found[0], "multiply") if found and found[1] == subject[1] else ()
            if squared and all(_centred(side) == subject for side in squared):
                return _number(epsilon)
    return None


def _normalised(result: Value) -> Tensor | None:
    quotients = list(_pairs(result, "divide"))
    for top, inverse in _pairs(result, "multiply"):
        quotients += [(top, b) for a, b in _pairs(inverse, "divide") if _number(a) == 1]
    for top, bottom in quotients:
        subject = _centred(top)
        if subject and (epsilon := _epsilon(bottom, subject)) is not None:
            x = _tensor(subject[0])
            ones, zeros = (creation.full(x.type.shape[-subject[1] :], n, x.dtype) for n in (1, 0))
            return dispatch.apply(LayerNorm(epsilon), x, ones, zeros)
    return None


def _is_filled(value: Value, number: float) -> bool:
    value = (_operands(value, "broadcast_to") or (value,))[0]
    array = current_trace().constants.get(value)
    return array is not None and bool((array == number).all())


def _affine(result: Value) -> Tensor | None:
    """Take a following scale or shift into a layer normalisation that has none."""
    for name in ("multiply", "add"):
        for normal, vector in _pairs(result, name):
            if not (operands := _operands(normal, "layer_norm")):
                continue
            x, weight, bias = operands
            unused = _is_filled(bias, 0) and (name == "add" or _is_filled(weight, 1))
            if unused and _shape(vector) == _shape(weight):
                parts = (x, weight, vector) if name == "add" else (x, vector, bias)
                return dispatch.apply(_op(normal), *map(_tensor, parts))
    return None


def _exponentiated(total: Value) -> tuple[Value, Value, int] | None:
    """`x`, `x - max(x)` and the axis, from `sum(exp(x - max(x)))`."""
    for weights in _operands(total, "sum"):
        for shifted in _operands(weights, "exp"):
            for x, top in _pairs(shifted, "subtract"):
                axes = _op(total).axes
                if _operands(top, "max") == (x,) and _op(top).axes == axes and len(axes) == 1:
                    return x, shifted, axes[0]
    return None


def _softmax(result: Value) -> Tensor | None:
    for weights, total in _pairs(result, "divide"):
        if (found := _exponentiated(total)) and _operands(weights, "exp") == (found[1],):
            return dispatch.apply(Softmax(found[2]), _tensor(found[0]))
    return None


def _log_softmax(result: Value) -> Tensor | None:
    for shifted, logarithm in _pairs(result, "subtract"):
        for total in _operands(logarithm, "log"):
            if (found := _exponentiated(total)) and found[1] is shifted:
                return log_softmax(_tensor(found[0]), found[2])
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    scale, factors = _factors(value, depth=1)
    fits = len(factors) == 1 and _shape(factors[0]) == _shape(value)
    return (factors[0], scale) if fits and 0 < abs(scale) < math.inf else (value, 1.0)


def _scores(value: Value) -> tuple[Value, Value, float, Value | None] | None:
    """The query, the transposed key, the scale and the mask."""
    candidates: list[tuple[Value, Value | None]] = [(value, None), *_pairs(value, "add")]
    for scaled, mask in candidates:
        product, scale = _unscaled(scaled)
        if operands := _operands(product, "matmul"):
            (query, a), (key, b) = map(_unscaled, operands)
            return query, key, scale * a * b, mask
    return None


def _zeroed(weights: Value) -> tuple[Value, Value | None]:
    """The weights, and the condition, from `where(condition, 0, weights)`."""
    operands = _operands(weights, "where")
    if operands and _number(operands[1]) == 0 and _shape(operands[2]) == _shape(weights):
        return operands[2], operands[0]
    return weights, None


def _attention(result: Value) -> Tensor | None:
    for weights, values in _pairs(result, "matmul"):
        softmax, zeroed = _zeroed(weights)
        if _op(softmax) != Softmax(softmax.type.rank - 1):
            continue
        drops_nan = zeroed is not None and _operands(zeroed, "not_equal") == (softmax, softmax)
        found = _scores(*_operands(softmax, "softmax"))
        if not found or not (zeroed is None or drops_nan or _shape(zeroed)[-1:] == (1,)):
            continue
        query, key, scale, mask = found
        if _shape(softmax)[-2:] != (_shape(query)[-2], _shape(key)[-1]):
            continue
        rest = [_tensor(values), creation.number(scale, query.dtype)]
        if mask is not None:
            rest.append(_tensor(mask) if drops_nan else _nan_where_all_hidden(_tensor(mask)))
        keys = products.matrix_transpose(_tensor(key))
        attended = dispatch.apply(Attention(), _tensor(query), keys, *rest)
        if zeroed is None:
            return attended
        # Weights of zero give zero, unless a value is not finite.
        nothing = reductions.sum(_tensor(values) * 0, -2, keepdims=True)
        dropped = attended != attended if drops_nan else _tensor(zeroed)
        return elementwise.where(dropped, nothing, attended)
    return None


def _nan_where_all_hidden(mask: Tensor) -> Tensor:
    """For a row that is all masked out, softmax gives NaN where our attention would give zeros."""
    mask = movement.with_rank(mask, 1)
    top = dispatch.apply(reductions.Reduce("max", (mask.ndim - 1,)), mask)
    return elementwise.where(top == -math.inf, math.nan, mask)


_Rule = tuple[str, Callable[[Value], Tensor | None]]
# The rules to try after each ONNX operator.
_RULES: dict[str, list[_Rule]] = {
    "Add": [("layer_norm", _affine)],
    "Mul": [("layer_norm", _affine), ("layer_norm", _normalised), ("gelu", _gelu)],
    "Div": [("layer_norm", _normalised), ("gelu", _gelu), ("softmax", _softmax)],
    "Sub": [("log_softmax", _log_softmax)],
    "MatMul": [("attention", _attention)],
}


def recognise(op_type: str, result: Any, source: Source) -> Any:
    """The result of an operator, from a composite if it completes a pattern."""
    if op_type not in _RULES or result.dtype.kind != "f":
        return result
    trace = current_trace()
    for operation, rule in _RULES[op_type]:
        with trace.attributed_to(Source(operation, source.location, source.module)):
            found = rule(trace.read(result))
        if found is not None and found.type == result.type:
            return found
    return result
