"""Dense products and table look-ups."""

from __future__ import annotations

from hybridize._array.gathering import one_hot as array_one_hot
from hybridize._errors import ShapeError
from hybridize._ir import sizes
from hybridize._ops import (
    checks,
    creation,
    dispatch,
    elementwise,
    gathering,
    movement,
    products,
    reductions,
    scalar,
)
from hybridize._ops.tensor import Tensor


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`. Shapes: `(..., in), (out, in), (out,) -> (..., out)`."""
    x, weight = creation.as_tensor(input), creation.as_tensor(weight)
    given, weights = x.type, weight.type
    checks.require_floats("linear", given, weights)
    message = (
        "linear got an input of shape {} and a weight of shape {}, which is (out_features, "
        "in_features). The input's last size must be in_features: reshape it, or change the layer."
    )
    if given.rank < 1 or weights.rank != 2:
        raise ShapeError(message.format(given.shape, weights.shape))
    checks.require_equal(given.shape[-1], weights.shape[1], message, given.shape, weights.shape)
    y = products.matmul(x, products.matrix_transpose(weight))
    return y if bias is None else y + bias


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`."""
    x1, x2, weight = (creation.as_tensor(value) for value in (input1, input2, weight))
    checks.require_rank("The weight of bilinear", weight.type, 3, "(out, in1, in2)")
    out, first, second = weight.type.shape
    message = "bilinear got inputs of shapes {} and {}, which do not fit a weight of shape {}."
    shapes = x1.type.shape, x2.type.shape, weight.type.shape
    checks.require_same_shape(shapes[0], (*shapes[1][:-1], first), message, *shapes)
    checks.require_same_shape(shapes[1][-1:], (second,), message, *shapes)
    rows = linear(x2, movement.reshape_unchecked(weight, (out * first, second)))
    rows = movement.reshape_unchecked(rows, (*shapes[1][:-1], out, first))
    y = reductions.sum(rows * movement.expand_dims(x1, -2), -1)
    return y if bias is None else y + bias


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of `weight` at the indices. The row `padding_idx` gets no gradient."""
    weight = creation.as_tensor(weight)
    checks.require_rank("The weight of embedding", weight.type, 2, "(entries, features)")
    count = weight.type.shape[0]
    message = "Index {} is out of range for an embedding of {} entries. Raise num_embeddings."
    indices = gathering.valid_indices(
        creation.as_tensor(input), count, wraps=False, message=message
    )
    rows = dispatch.apply(gathering.Take(0), weight, indices)
    if padding_idx is None:
        return rows
    padding = scalar.to_dim(padding_idx)
    is_padding = elementwise.equal(indices, padding + count * sizes.is_negative(padding))
    return elementwise.where(movement.expand_dims(is_padding, -1), rows.detach(), rows)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """int64 rows with a 1 at each label. By default the largest label sets their length."""
    return array_one_hot(tensor, num_classes)
