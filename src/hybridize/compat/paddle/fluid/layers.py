"""`fluid.layers`."""

from __future__ import annotations

from typing import Any

from hybridize.compat._common import Table, define, only, publish
from hybridize.compat.paddle import _creation, _math, _selecting, _shaping, _statistics, metric
from hybridize.compat.paddle._parameters import create_parameter
from hybridize.compat.paddle.nn import functional as F
from hybridize.compat.paddle.nn._weighted import activate
from hybridize.compat.paddle.static import _programs, nn

_SAME = {
    _creation: "eye linspace ones ones_like zeros zeros_like",
    _math: """abs acos asin atan ceil clip cos equal erf exp floor greater_equal
    greater_than less_equal less_than log logical_and logical_not logical_or logical_xor not_equal
    reciprocal round rsqrt scale sign sin sqrt square""",
    _selecting: "gather gather_nd scatter strided_slice slice",
    _shaping: "assign cast expand_as increment shape stack transpose unstack",
    F: """elu gelu label_smooth log_softmax relu relu6 selu sequence_mask sigmoid
    softmax_with_cross_entropy softplus softsign square_error_cost swish tanh""",
    nn: "batch_norm case cond conv2d conv2d_transpose layer_norm switch_case while_loop",
}
_shared = {name: getattr(module, name) for module, names in _SAME.items() for name in names.split()}
_shared["create_parameter"] = create_parameter
_DROPOUT_MODES = ("downgrade_in_infer", "upscale_in_train")


def data(
    name: Any,
    shape: Any,
    append_batch_size: bool = True,
    dtype: Any = "float32",
    lod_level: int = 0,
) -> Any:
    has_free = any(size in (None, -1) for size in shape)
    _programs.enable_static()
    return _programs.data(
        name, [None, *shape] if append_batch_size and not has_free else shape, dtype, lod_level
    )


def fc(
    input: Any,
    size: Any,
    num_flatten_dims: int = 1,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: Any = None,
    name: str | None = None,
) -> Any:
    return nn.fc(input, size, num_flatten_dims, param_attr, bias_attr, act, name)


def embedding(
    input: Any,
    size: Any,
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: Any = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Any:
    """The last axis of the indices has size 1, and is dropped."""
    return nn.embedding(
        _shaping.squeeze(input, -1), size, is_sparse, is_distributed, padding_idx, param_attr, dtype
    )


def pool2d(
    input: Any,
    pool_size: Any = -1,
    pool_type: str = "max",
    pool_stride: Any = 1,
    pool_padding: Any = 0,
    global_pooling: bool = False,
    use_cudnn: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
    exclusive: bool = True,
    data_format: str = "NCHW",
) -> Any:
    only("pool2d", "pool_type", pool_type, "max", "avg")
    if global_pooling:
        reduce = _statistics.max if pool_type == "max" else _statistics.mean
        return reduce(input, [data_format.index("H"), data_format.index("W")], keepdim=True)
    window = (input, pool_size, pool_stride, pool_padding)
    if pool_type == "max":
        return F.max_pool2d(*window, ceil_mode=ceil_mode, data_format=data_format)
    return F.avg_pool2d(*window, ceil_mode, exclusive, data_format=data_format)


def adaptive_pool2d(
    input: Any, pool_size: Any, pool_type: str = "max", name: str | None = None
) -> Any:
    only("adaptive_pool2d", "pool_type", pool_type, "max", "avg")
    return (F.adaptive_max_pool2d if pool_type == "max" else F.adaptive_avg_pool2d)(
        input, pool_size
    )


def dropout(
    x: Any,
    dropout_prob: Any,
    is_test: bool = False,
    seed: Any = None,
    name: str | None = None,
    dropout_implementation: str = "downgrade_in_infer",
) -> Any:
    only("dropout", "seed", seed, None, instead="the program's random_seed")
    only("dropout", "dropout_implementation", dropout_implementation, *_DROPOUT_MODES)
    mode = dropout_implementation.replace("downgrade", "downscale")
    return F.dropout(x, dropout_prob, None, not is_test, mode)


def hard_sigmoid(x: Any, slope: float = 0.2, offset: float = 0.5, name: str | None = None) -> Any:
    return F.hardsigmoid(x, slope, offset, name=name)


def cross_entropy(
    input: Any, label: Any, soft_label: bool = False, ignore_index: int = -100
) -> Any:
    """`input` holds probabilities. The result keeps a last axis of size 1."""
    label = label if label.ndim == input.ndim else _shaping.unsqueeze(label, -1)
    return F.cross_entropy(input, label, None, ignore_index, "none", soft_label, use_softmax=False)


def sigmoid_cross_entropy_with_logits(
    x: Any, label: Any, ignore_index: int = -100, name: str | None = None
) -> Any:
    losses = F.binary_cross_entropy_with_logits(x, label, reduction="none")
    return _selecting.where(label == ignore_index, 0.0, losses)


def log_loss(input: Any, label: Any, epsilon: float = 1e-4, name: str | None = None) -> Any:
    return -label * (input + epsilon).log() - (1 - label) * (1 - input + epsilon).log()


def _at_least_1d(x: Any) -> Any:
    """fluid has no 0-d tensors."""
    return x if x.ndim else _shaping.reshape(x, [1])


def _reduction(function: Any) -> Any:
    def reduce(input: Any, dim: Any = None, keep_dim: bool = False, name: str | None = None) -> Any:
        return _at_least_1d(function(input, dim, keepdim=keep_dim))

    return reduce


def _elementwise(function: Any) -> Any:
    def combine(x: Any, y: Any, axis: int = -1, act: Any = None, name: str | None = None) -> Any:
        """`y` lines up with `x` from `axis` on."""
        if axis != -1 and x.ndim > axis + y.ndim:
            y = _shaping.unsqueeze(y, [-1] * (x.ndim - axis - y.ndim))
        return activate(function(x, y), act)

    return combine


for _name in ("all", "any", "max", "mean", "min", "prod", "sum"):
    globals()[f"reduce_{_name}"] = _reduction(getattr(_statistics, _name))
for _name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "pow", "mod"):
    globals()[f"elementwise_{_name[:3]}"] = _elementwise(getattr(_math, _name))


def matmul(
    x: Any,
    y: Any,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: float = 1.0,
    name: str | None = None,
) -> Any:
    product = _at_least_1d(_math.matmul(x, y, transpose_x, transpose_y))
    return product if alpha == 1 else product * alpha


def fill_constant(
    shape: Any, dtype: Any, value: Any, force_cpu: bool = False, name: str | None = None
) -> Any:
    return _creation.full(shape, value, dtype, name=name)


def uniform_random(
    shape: Any, dtype: Any = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Any:
    return _creation.uniform(shape, dtype, min, max, seed)


def reshape(
    x: Any, shape: Any, *, act: Any = None, inplace: bool = False, name: str | None = None
) -> Any:
    return activate(_shaping.reshape(x, shape, name=name), act)


def flatten(x: Any, axis: int = 1, name: str | None = None) -> Any:
    """A matrix whose rows are the axes before `axis`."""
    columns = _shaping.flatten(x, axis)
    return _shaping.flatten(columns, 0, axis - 1) if axis else _shaping.unsqueeze(columns, 0)


def split(input: Any, num_or_sections: Any, dim: int = -1, name: str | None = None) -> Any:
    return _shaping.split(input, num_or_sections, dim)


# fluid's name and arguments, and the call of Paddle 2 that they stand for.
_DIRECT: Table = {
    "softmax": lambda input, use_cudnn=False, name=None, axis=-1: F.softmax(input, axis, name=name),
    "leaky_relu": lambda x, alpha=0.02, name=None: F.leaky_relu(x, alpha, name=name),
    "mean": lambda x, name=None: _at_least_1d(_statistics.mean(x)),
    "accuracy": lambda input, label, k=1: _at_least_1d(metric.accuracy(input, label, k)),
    "mse_loss": lambda input, label: _at_least_1d(F.mse_loss(input, label)),
    "argmax": lambda x, axis=0: _statistics.argmax(x, axis),
    "argmin": lambda x, axis=0: _statistics.argmin(x, axis),
    "topk": lambda input, k, name=None: _statistics.topk(input, k),
    "pow": lambda x, factor=1.0, name=None: x**factor,
    "sums": lambda input: _math.add_n(input),
    "mul": lambda x, y, name=None: _shaping.flatten(x, 1) @ _shaping.flatten(y, 1),
    "gaussian_random": lambda shape, mean=0.0, std=1.0: _creation.normal(mean, std, shape),
    "concat": lambda input, axis=0, name=None: _shaping.concat(input, axis),
    "squeeze": lambda input, axes, name=None: _shaping.squeeze(input, axes),
    "unsqueeze": lambda input, axes, name=None: _shaping.unsqueeze(input, axes),
    "expand": lambda x, expand_times, name=None: _shaping.tile(x, expand_times),
    "one_hot": lambda input, depth: F.one_hot(_shaping.squeeze(input, -1), depth),
}
define(globals(), _DIRECT)

__getattr__, __dir__ = publish(globals(), also=" ".join(_shared))
globals().update(_shared)
