"""The layers and losses as functions, with PyTorch's names and arguments."""

from hybridize._namespace import publish
from hybridize._ops import variables as _variables
from hybridize.nn._functional.activations import (
    celu,
    elu,
    gelu,
    glu,
    hardshrink,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softmax,
    softmin,
    softplus,
    softshrink,
    softsign,
    tanh,
    tanhshrink,
    threshold,
)
from hybridize.nn._functional.adaptive import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
)
from hybridize.nn._functional.attention import scaled_dot_product_attention
from hybridize.nn._functional.classification import cross_entropy, nll_loss
from hybridize.nn._functional.convolution import conv1d, conv2d, conv_transpose1d, conv_transpose2d
from hybridize.nn._functional.distances import cosine_similarity, normalize, pairwise_distance
from hybridize.nn._functional.dropout import dropout, dropout1d, dropout2d
from hybridize.nn._functional.linear import bilinear, embedding, linear, one_hot
from hybridize.nn._functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cosine_embedding_loss,
    hinge_embedding_loss,
    huber_loss,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    poisson_nll_loss,
    smooth_l1_loss,
    soft_margin_loss,
    triplet_margin_loss,
)
from hybridize.nn._functional.normalization import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    rms_norm,
)
from hybridize.nn._functional.pooling import avg_pool1d, avg_pool2d, max_pool1d, max_pool2d
from hybridize.nn._functional.rearranging import (
    flatten,
    pad,
    pixel_shuffle,
    pixel_unshuffle,
    unflatten,
)
from hybridize.nn._functional.regions import roi_align, roi_pool
from hybridize.nn._functional.resizing import interpolate
from hybridize.nn._functional.sampling import affine_grid, grid_sample
from hybridize.nn._functional.suppression import batched_nms, box_iou, nms
from hybridize.nn._namespace import LAYER_ADVICE

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "affine_grid",
    "avg_pool1d",
    "avg_pool2d",
    "batch_norm",
    "batched_nms",
    "bilinear",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "box_iou",
    "celu",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cosine_embedding_loss",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout1d",
    "dropout2d",
    "elu",
    "embedding",
    "flatten",
    "gelu",
    "glu",
    "grid_sample",
    "group_norm",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hinge_embedding_loss",
    "huber_loss",
    "instance_norm",
    "interpolate",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "local_response_norm",
    "log_softmax",
    "logsigmoid",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool2d",
    "mish",
    "mse_loss",
    "nll_loss",
    "nms",
    "normalize",
    "one_hot",
    "pad",
    "pairwise_distance",
    "pixel_shuffle",
    "pixel_unshuffle",
    "poisson_nll_loss",
    "prelu",
    "relu",
    "relu6",
    "rms_norm",
    "roi_align",
    "roi_pool",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "soft_margin_loss",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
    "triplet_margin_loss",
    "unflatten",
]
publish(globals(), LAYER_ADVICE)

for _name in __all__:
    globals()[_name] = _variables.building(globals()[_name])
    globals()[_name].__module__ = __name__  # where pickle looks for it
