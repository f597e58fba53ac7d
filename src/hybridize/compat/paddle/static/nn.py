"""Layers as functions that make their own parameters, and control flow."""

from __future__ import annotations

import math
from typing import Any

import hybridize as hz
from hybridize._errors import ShapeError
from hybridize.compat._common import (
    listed,
    only,
    publish,
)
from hybridize.compat.paddle import _names, _shaping, nn
from hybridize.compat.paddle._parameters import make_parameter
from hybridize.compat.paddle._tensor import adopted, as_argument
from hybridize.compat.paddle.nn import functional as F
from hybridize.compat.paddle.nn._weighted import activate


def _known(x: Any, sizes: Any, layer: Any) -> Any:
    if not all(isinstance(size, int) and size >= 0 for size in sizes):
        raise ShapeError(
            f"{layer} needs these sizes of its input to be fixed, but got shape {x.shape}. "
            "Only the batch may be free."
        )
    return math.prod(sizes)


def _channels(x: Any, data_format: Any, layer: Any) -> Any:
    return _known(x, [x.shape[1 if data_format[1] == "C" else -1]], layer)


def fc(
    x: Any,
    size: Any,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: Any = None,
    name: str | None = None,
) -> Any:
    owner, inputs = name or _names.generate("fc"), listed(x)
    attrs = weight_attr if isinstance(weight_attr, list | tuple) else [weight_attr] * len(inputs)
    inputs, weights = [as_argument(part) for part in inputs], []
    for part, attr in zip(inputs, attrs, strict=True):
        width = _known(part, part.shape[num_flatten_dims:], "fc")
        weights.append(make_parameter(owner, [width, size], attr, part.dtype, False, None))
    bias = make_parameter(owner, [size], bias_attr, inputs[0].dtype, True, None)
    rows = [_shaping.flatten(part, num_flatten_dims) for part in inputs]
    total = F.linear(rows[0], weights[0], bias)
    for row, weight in zip(rows[1:], weights[1:], strict=True):
        total = total + F.linear(row, weight)
    return activate(total, activation)


def conv2d(
    input: Any,
    num_filters: int,
    filter_size: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    use_cudnn: bool = True,
    act: Any = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Any:
    channels = _channels(input, data_format, "conv2d")
    sizes = (channels, num_filters, filter_size, stride, padding, dilation)
    layer = nn.Conv2D(*sizes, groups or 1, "zeros", param_attr, bias_attr, data_format)
    return activate(layer(input), act)


def conv2d_transpose(
    input: Any,
    num_filters: int,
    *,
    filter_size: Any,
    padding: Any = 0,
    stride: Any = 1,
    dilation: Any = 1,
    groups: Any = None,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: Any = None,
    name: str | None = None,
    data_format: str = "NCHW",
) -> Any:
    channels = _channels(input, data_format, "conv2d_transpose")
    sizes = (channels, num_filters, filter_size, stride, padding, 0)
    layer = nn.Conv2DTranspose(*sizes, dilation, groups or 1, param_attr, bias_attr, data_format)
    return activate(layer(input), act)


def batch_norm(
    input: Any,
    act: Any = None,
    is_test: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    data_layout: str = "NCHW",
    in_place: bool = False,
    name: str | None = None,
    moving_mean_name: Any = None,
    moving_variance_name: Any = None,
    *,
    use_global_stats: bool = False,
) -> Any:
    settings = (act, is_test, momentum, epsilon, param_attr, bias_attr)
    storage = (input.dtype, data_layout, in_place, moving_mean_name, moving_variance_name)
    channels = _channels(input, data_layout, "batch_norm")
    return nn.BatchNorm(channels, *settings, *storage, use_global_stats=use_global_stats)(input)


def layer_norm(
    input: Any,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-05,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: Any = None,
    name: str | None = None,
) -> Any:
    shape = input.shape[begin_norm_axis:]
    _known(input, shape, "layer_norm")
    return activate(
        nn.LayerNorm(shape, epsilon, scale and param_attr, shift and bias_attr)(input), act
    )


def embedding(
    input: Any,
    size: Any,
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: Any = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Any:
    only("embedding", "is_distributed", is_distributed, False)
    weight = make_parameter(_names.generate("embedding"), size, param_attr, dtype, False, None)
    return F.embedding(input, weight, padding_idx)


def _nothing() -> Any:
    return None


def _flag(pred: Any) -> Any:
    return _shaping.reshape(pred, []) if isinstance(pred, hz.Tensor) else pred


def cond(pred: Any, true_fn: Any = None, false_fn: Any = None, name: str | None = None) -> Any:
    return adopted(hz.cond(_flag(pred), true_fn or _nothing, false_fn or _nothing))


def case(pred_fn_pairs: Any, default: Any = None, name: str | None = None) -> Any:
    (pred, function), *others = pred_fn_pairs
    if not others:
        return function() if default is None else cond(pred, function, default)
    return cond(pred, function, lambda: case(others, default))


def switch_case(
    branch_index: Any, branch_fns: Any, default: Any = None, name: str | None = None
) -> Any:
    given = branch_fns.items() if isinstance(branch_fns, dict) else branch_fns
    pairs: dict[int, Any] = dict(
        item if isinstance(item, tuple) else (i, item) for i, item in enumerate(given)
    )
    return case([(branch_index == key, pairs[key]) for key in sorted(pairs)], default)


def while_loop(
    cond: Any, body: Any, loop_vars: Any, is_test: bool = False, name: str | None = None
) -> Any:
    def test(*state: Any) -> Any:
        return _flag(cond(*adopted(state)))

    def step(*state: Any) -> Any:
        return listed(body(*adopted(state)))

    return adopted(hz.while_loop(test, step, list(loop_vars)))


__getattr__, __dir__ = publish(globals())
