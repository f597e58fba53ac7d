"""Small Paddle programs whose results are compared with those of Paddle itself.

`python paddle_cases.py OUT.npz` writes the results. paddle_results.npz is from Paddle 3.3.1.
"""

import copy
import sys
import zlib

import numpy as np
import paddle
from paddle import nn
from paddle.nn import functional as F  # noqa: F401 (the cases use it)
from paddle.vision import ops


def values(*shape, seed=0):
    return np.random.RandomState(seed).randn(*shape).astype("float32")


def T(*shape, seed=0):
    return paddle.to_tensor(values(*shape, seed=seed))


def filled(layer):
    for key, tensor in layer.state_dict().items():
        value = values(*tensor.shape, seed=zlib.crc32(key.encode())) * 0.4
        tensor.set_value(np.abs(value) + 0.5 if "variance" in key else value)
    return layer


def through(layer, *inputs):
    """The results of a call, and then the state with its keys."""
    result = filled(layer)(*inputs)
    state = layer.state_dict()
    return result, [zlib.crc32(" ".join(state).encode()) % 9973], [v.sum() for v in state.values()]


def evaluating(layer):
    layer.eval()
    return layer


def proposed(*settings):
    anchors = boxes.tile([3, 1]).reshape([2, 3, 2, 4])
    sizes, spread = paddle.to_tensor([[7.0, 6.0], [5.0, 8.0]]), paddle.full_like(anchors, 0.3)
    inputs = (T(2, 2, 2, 3), T(2, 8, 2, 3, seed=1), sizes, anchors, spread)
    return ops.generate_proposals(*inputs, *settings, return_rois_num=True)


class Scaled(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, a, factor, b):
        ctx.save_for_backward(a)
        ctx.factor = factor
        return a * factor, a + b

    @staticmethod
    def backward(ctx, first, second):
        return first * ctx.saved_tensor()[0].tile([1, 1]), second * ctx.factor


def with_own_gradient():
    a, b = T(2, 3), T(2, 3, seed=1)
    a.stop_gradient = b.stop_gradient = False
    first, second = Scaled.apply(a, 3.0, b=b)
    (first * second).sum().backward()
    return first, second, a.grad, b.grad


def idioms(x, count):
    class Settings:
        step = 2

    for i in range(count):
        x = x + i * Settings.step
    return x * 2 if x.mean().numpy() > 0 else x


def trained(make, **attrs):
    layer = filled(nn.Linear(4, 3, **attrs))
    optimizer = make(layer.parameters())
    for _ in range(3):
        (layer(x) ** 2).backward()
        optimizer.step()
        optimizer.clear_grad()
    return layer.parameters()


def rates(schedule):
    return [(schedule(), schedule.step())[0] for _ in range(8)]


def moments_of_twins():
    layer = nn.Linear(4, 3)
    twin = copy.deepcopy(layer)
    optimizer = opt.Adam(parameters=layer.parameters() + twin.parameters())
    (layer(x) * twin(x)).backward()
    optimizer.step()
    return sum("moment1" in key for key in optimizer.state_dict())


def changed(schedule, **settings):
    vars(schedule).update(settings)
    return schedule


def augmented():
    y = alias = x + 0
    y += T(2, 3, 4)
    alias[0] = 1.0
    return y, alias


x, cube, image, steps = T(3, 4), T(2, 3, 4, seed=1), T(2, 4, 7, 6, seed=2), T(2, 5, 4, seed=3)
index, label = paddle.to_tensor([2, 0, 2]), paddle.to_tensor([[1], [3], [0]])
boxes = paddle.to_tensor([[0, 0, 4, 4], [1, 1, 4.5, 5], [3, 0, 5, 2], [0.5, 0, 4, 3.5]])
counts, kinds = paddle.to_tensor([3, 1], "int32"), paddle.to_tensor([0, 1, 0, 0])
lengths, weight = paddle.to_tensor([5, 2]), T(4).abs()
opt, lr = paddle.optimizer, paddle.optimizer.lr

leaky = nn.LeakyReLU()
CASES = """
[x.shape, x.ndim, x.size, x.T, x.t(), paddle.shape(x), paddle.numel(x), x.astype("int32")]
[paddle.to_tensor([1, 2]) / 2, paddle.to_tensor(1.5), paddle.full([2], 3), paddle.arange(1, 7, 2)]
[paddle.linspace(0, 1, 4), paddle.eye(2, 3), paddle.meshgrid(weight, x[:, 0]), augmented()]
[cube.reshape([0, -1]), cube.transpose([2, 0, 1]), cube.flatten(1), paddle.flatten(cube, 0, 1)]
[cube.unsqueeze([0, 2]), cube.squeeze(1), cube[:1].squeeze([0, 1]), x.expand([2, -1, 4])]
[cube.tile([2, 1]), cube.flip([0, 2]), cube.roll(1, 1), x.repeat_interleave(2, 0), x.tril(1)]
[paddle.split(cube, 2, 2), cube.split([1, -1], 2), cube.chunk(2), cube.unbind(1)]
[paddle.concat([x, x], -1), paddle.stack([x, x], 1), paddle.slice(cube, [1, 2], [1, -3], [9, 3])]
[x.gather(index), x.gather(index, 1), x.index_select(index, 1), x.index_sample(label), x[index]]
[x.gather_nd(paddle.to_tensor([[0, 1], [2, 3]])), x.masked_select(x > 0), (x > 0).nonzero()]
[x.take_along_axis(label, 1), x.put_along_axis(label, 9.0, 1), x.take(index), x.diag()]
[x.scatter(index[:2], x[1:]), x.scatter(index, x, overwrite=False), paddle.where(x > 0, x, -x)]
[cube.sum(), cube.sum([0, 2], keepdim=True), cube.mean(1), cube.max(1), cube.min(), x.prod(0)]
[x.var(), x.std(1, unbiased=False), x.argmax(), x.argmin(1, True), x.cumsum(), x.logsumexp(1)]
[x.norm(), x.norm(1, 1), x.sort(0, True), x.argsort(), x.topk(2), x.topk(1, 0, False), x.trace()]
[paddle.matmul(x, x, transpose_y=True), paddle.dot(x, x), paddle.einsum("ij,kj", x, x), x % 0.7]
[paddle.to_tensor([-1.6, 0.4, 1.5]).round(), x.clip(-1, 0.5), x.scale(2, 1, False), x.pow(2)]
[(x > 0).sum(), (x > 0).any(1), paddle.equal_all(x, x), paddle.allclose(x, x + 1), x.erf()]
[f(x * 3) for f in (F.relu6, F.gelu, F.selu, F.elu, F.swish, F.mish, F.hardswish, F.hardsigmoid)]
[f(x * 3) for f in (F.softplus, F.leaky_relu, F.log_sigmoid, F.softshrink, F.normalize, F.glu)]
[nn.Softmax(1)(cube), nn.LogSoftmax()(cube), nn.GELU(True)(x), nn.Flatten()(cube), F.one_hot(index, 4)]
[F.dropout(x, 0.3, training=False, mode=m) for m in ("upscale_in_train", "downscale_in_infer")]
[F.cross_entropy(x, label), F.cross_entropy(x, label, reduction="none"), nn.CrossEntropyLoss()(x, index)]
[F.cross_entropy(x, index, weight), F.cross_entropy(x, index, ignore_index=0, reduction="none")]
[F.cross_entropy(x, F.softmax(x * 2), soft_label=True), F.cross_entropy(x, index, label_smoothing=0.2)]
[F.cross_entropy(x, index, ignore_index=0), F.cross_entropy(cube, paddle.ones([2, 4], "int64"), axis=1)]
[F.mse_loss(x, -x), F.l1_loss(x, -x, "sum"), F.smooth_l1_loss(x, -x, delta=2.0), F.nll_loss(x, index)]
[F.binary_cross_entropy_with_logits(x, F.sigmoid(-x)), F.kl_div(x, F.softmax(x), "batchmean")]
[paddle.metric.accuracy(x, label, 2), F.pad(image, [1, 0, 2, 1]), F.pad(x, [1, 0, 0, 2])]
[F.pad(image, [1, 0, 2, 1], "reflect"), F.pixel_shuffle(image, 2), F.local_response_norm(image, 3, 0.5)]
[F.interpolate(image, [9, 4], mode=m) for m in ("nearest", "bilinear", "bicubic")]
[F.interpolate(image, scale_factor=2), nn.Upsample([4, 9], mode="bilinear", align_corners=True)(image)]
[nn.MaxPool2D(3, 2, 1)(image), nn.MaxPool2D(2, ceil_mode=True)(image), F.max_pool2d(image, 3, 2, "SAME")]
[nn.AvgPool2D(3, 2, 1, exclusive=e)(image) for e in (True, False)]
[nn.AvgPool2D(3, 2, ceil_mode=True)(image), nn.AdaptiveAvgPool2D(4)(image), nn.MaxPool1D(2)(cube)]
[F.avg_pool2d(image, 2, data_format="NHWC"), nn.AdaptiveMaxPool2D([3, 2])(image)]
[F.conv2d(image, T(2, 4, 3, 3), padding=[[0, 0], [0, 0], p, [0, 0]]) for p in ([1, 2], [0, 1])]
[F.conv2d(image, T(2, 6, 3, 3), padding=[[0, 0], [0, 0], [1, 2], [0, 0]], data_format="NHWC")]
[F.conv2d(image, T(2, 4, 3, 3), None, 2, "SAME", 2), F.conv1d(cube, T(2, 3, 2), None, 1, "SAME", 2)]
[F.conv2d_transpose(image, T(4, 2, 3, 3), None, 2, p) for p in ("SAME", [1, 0, 2, 1])]
[F.conv1d_transpose(cube, T(3, 2, 3), T(2), 2, p, e) for p, e in ((1, 1), ([1, 0], 0))]
[F.max_pool2d(image, 2, 2, 1, ceil_mode=True), F.max_pool2d(image, 2, 2, [[0, 0], [0, 0], [1, 1], [0, 0]])]
[F.max_pool2d(image, 2, return_mask=True), F.adaptive_max_pool2d(image, 2, return_mask=True)]
[F.avg_pool2d(image, 3, 2, 1, divisor_override=2), F.avg_pool1d(cube, 3, 2, 1, exclusive=False)]
[F.cross_entropy(x, y, reduction="none", label_smoothing=0.2) for y in (index, F.one_hot(index, 4))]
[F.kl_div(x, x), paddle.to_tensor([np.ones(2)]), paddle.to_tensor(np.float64(2)), moments_of_twins()]
[F.avg_pool2d(image, 3, 2, p, c, False) for p, c in (("SAME", False), ([0, 2, 2, 0], True))]
through(nn.Linear(4, 2), cube)
through(nn.Embedding(4, 2, padding_idx=2), index)
through(nn.Conv2D(4, 2, 3, 2, "SAME", groups=2), image)
through(nn.Conv2D(4, 2, [3, 2], padding=[1, 0, 2, 1], dilation=2, bias_attr=False), image)
through(nn.Conv2D(6, 2, 3, padding=1, padding_mode="reflect", data_format="NHWC"), image)
through(nn.Conv1D(3, 2, 2, padding=1), cube)
through(nn.Conv2DTranspose(4, 2, 3, 2, 1, 1), image)
through(nn.BatchNorm2D(4, momentum=0.8), image)
through(nn.BatchNorm(4, act="relu", is_test=True, use_global_stats=True), image)
through(nn.BatchNorm1D(4), x)
through(evaluating(nn.BatchNorm2D(4, use_global_stats=False)), image)
through(evaluating(nn.BatchNorm(4)), image)
through(nn.Sequential(nn.LayerNorm([3, 4]), nn.PReLU(3)), cube)
through(nn.Sequential(("a", nn.GroupNorm(2, 4)), ("b", nn.InstanceNorm2D(4))), image)
through(nn.LSTM(4, 3, 2, "bidirect"), steps, None, lengths)
through(nn.GRU(4, 3, time_major=True), steps)
through(nn.SimpleRNN(4, 3, activation="relu"), steps)
through(nn.LSTMCell(4, 3), x)
through(nn.RNN(nn.GRUCell(4, 3), is_reverse=True), steps)
through(nn.RNN(nn.LSTMCell(4, 3)), steps, None, lengths)
through(nn.RNN(nn.GRUCell(4, 3), is_reverse=True), steps, None, lengths)
through(nn.LSTMCell(4, 3, bias_ih_attr=False), x)
through(nn.BiRNN(nn.LSTMCell(4, 3), nn.LSTMCell(4, 3)), steps)
through(nn.MultiHeadAttention(4, 2), steps, steps, steps, paddle.ones([5, 5]).tril() > 0)
through(nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 6, 0.0), 2), steps)
trained(lambda p: opt.SGD(0.01, p, 0.5, nn.ClipGradByGlobalNorm(1.0)))
trained(lambda p: opt.SGD(0.01, p, paddle.regularizer.L1Decay(0.5), nn.ClipGradByValue(1.0)))
trained(lambda p: opt.Momentum(0.01, 0.8, p, True), weight_attr=paddle.ParamAttr(learning_rate=0.3))
trained(lambda p: opt.Adam(0.1, epsilon=0.1, parameters=p, grad_clip=nn.ClipGradByNorm(1.0)))
trained(lambda p: opt.AdamW(0.1, parameters=p, weight_decay=0.3, apply_decay_param_fun=lambda n: ".w" in n))
trained(lambda p: opt.SGD(0.1, [{"params": [q]} for q in p], grad_clip=nn.ClipGradByGlobalNorm(1.0)))
trained(lambda p: opt.Adagrad(0.1, 0.1, p))
trained(lambda p: opt.RMSProp(0.1, 0.9, 0.1, 0.5, True, p))
[rates(s) for s in (lr.StepDecay(1, 3), lr.MultiStepDecay(1, [2, 5]), lr.NoamDecay(4, 3))]
[rates(s) for s in (lr.PiecewiseDecay([2, 4], [3.0, 2.0, 1.0]), lr.CosineAnnealingDecay(1, 5))]
[rates(s) for s in (lr.PolynomialDecay(1, 3, cycle=True), lr.InverseTimeDecay(1, 0.5))]
[rates(s) for s in (changed(lr.StepDecay(1, 3), gamma=0.5), lr.NaturalExpDecay(1, 0.5))]
rates(lr.LinearWarmup(lr.ExponentialDecay(1, 0.5), 3, 0.1, 1.0))
trained(lambda p: opt.Adadelta(0.5, 0.1, 0.9, p, 0.1))
index.repeat(2), x.repeat(2, 1), x.repeat([1, 2]), x.repeat(repeats=[2, 1, 1])
x.median(), x.median(1), cube.median(2, True), paddle.arange(4).median()
x.quantile(0.3), cube.quantile([0.2, 0.5], [1, 2]), x.quantile([0.4], 0, True), x.kthvalue(2)
x.softmax(), cube.softmax(), cube.softmax(dim=2), x.sigmoid(), x.sum(dim=1), x.frac()
x.tensordot(x, [0]), cube.tensordot(cube, [[0, 2], [0]]), x.tensordot(x.T, 1), x.mv(weight)
cube.swapaxes(0, 2), cube.transpose(0, 1), cube.permute(2, 0, 1), cube.permute([1, 0, 2]), cube.mT
cube.view([2, -1]), cube.reshape(4, 6), x.expand(2, 3, 4), cube.ravel(), cube.unflatten(2, [2, 2])
x.unfold(1, 2, 2), x.narrow(1, 1, 2), x.rot90(), T(3, 3).cross(T(3, 3, seed=1)), weight.diag(1, 7)
x.clone().index_add_(index, 1, T(3, 3)), x.clone().scatter_(index[:2], T(2, 4, seed=1))
x.scatter(1, label, T(3, 1)), x.gather(1, label), x.scatter_add(1, label, T(3, 1))
x.take_along_dim(label, 1), x.index_fill(index, 1, 5), x.index_put((index[:2],), T(2, 4))
x.take(index * 9 - 3, "wrap"), x.take(index * 9 - 3, "clip"), x.masked_scatter(x > 0, cube)
x.clone().unsqueeze_([0, 2]), cube.clone().flatten_(1), x.clone().reshape_([4, 3])
x.clone().add_(x, alpha=2), x.sub(weight, alpha=3), x.div(weight, rounding_mode="floor")
x.clamp(-0.5, 0.5), x.clone().clamp_(max=0), x.clone().tril_(1), x.round(1), x.copysign(-x)
x.eq(x), x.ne(-x), x.ge(weight), x.greater(weight), x.lt(weight), x.equal(x), x.signbit()
x.diff(), x.diff(axis=0), index.bincount(), (x > 0).argwhere(), x.nansum(1), x.nanmean(0, True)
index.unique(True, True, True), (-index).bitwise_right_shift(index, False), x.dist(weight, 1)
x.new_ones([2]), x.new_full([2], 3), x.type_as(index), x.to("float64"), x.int(), x.byte().shape
x.clone().copy_(x * 2, True), x.clone().fill_(2), x.clone().zero_(), x.mT.max(0)
list(range(paddle.full([], 3, "int32"))), nn.AdaptiveAvgPool2D(2)._output_size
F.unfold(image, [2, 3], [2, 1], [1, 0, 2, 1], [2, 1]), F.pixel_unshuffle(image[:, :, :6], 2)
F.grid_sample(image, F.affine_grid(T(2, 2, 3), [2, 4, 3, 3]))
ops.roi_align(image, boxes, counts, 2), ops.roi_pool(image, boxes, counts, (2, 3), 0.9)
ops.nms(boxes, 0.2), ops.nms(boxes, 0.2, weight), ops.nms(boxes, 0.2, weight, kinds, [0, 1], 3)
ops.yolo_box(T(2, 14, 3, 3), counts.tile([2, 1]) * 40, [10, 13, 16, 30], 2, 0.4, 8, scale_x_y=1.1)
through(ops.DeformConv2D(4, 2, 3, 2, 1, 1, 2), image, T(2, 36, 4, 3), T(2, 18, 4, 3))
ops.prior_box(image, T(2, 3, 21, 18), [2.0], [4.0], [2.0], flip=True)
ops.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], T(2, 4, 4), "decode_center_size", False)
ops.matrix_nms(boxes[None], T(1, 3, 4).abs(), 0.1, 0.1, 4, 5, normalized=False)[:2]
ops.box_coder(boxes, [0.1, 0.1, 0.2, 0.2], boxes[:3] * 2, box_normalized=False)
ops.distribute_fpn_proposals(boxes * 9, 2, 4, 3, 30, rois_num=counts)
ops.distribute_fpn_proposals(boxes * 9, 2, 4, 3, 30, True, counts)
proposed(9, 3, 0.4, 1.5), proposed(-1, 20, 0.7, 2.0, 1.0, True), proposed(9, 3, 0.4, 50.0)
F.sigmoid_focal_loss(x, (x > 0.5).float(), weight[:1].abs()), F.pairwise_distance(x, x * x, 1.5)
with_own_gradient(), paddle.jit.to_static(idioms, full_graph=True)(x, paddle.to_tensor([3]))
x.median(1, mode="min"), x.median(mode="min"), paddle.searchsorted(x.sort(), T(3, 2)), x.inner(x)
[x.put_along_axis(label, T(3, 1), 1, how, False, False) for how in ("mul", "mean", "amin", "add")]
x.lgamma(), (x / 3).erfinv(), x.abs().digamma(), x.heaviside(-x), x.bucketize(weight.sort())
through(nn.Conv3D(2, 3, 2, padding=1), T(1, 2, 3, 3, 3)), nn.MaxPool3D(2)(T(1, 2, 3, 4, 5))
nn.ChannelShuffle(2)(image), nn.Maxout(2)(image), nn.UpsamplingBilinear2D([3, 4])(image)
trained(lambda p: opt.Adam(0.1, parameters=[{"params": p[:1], "beta1": 0.3}, {"params": p[1:]}]))
F.linear(x, weight), paddle.jit.to_static(lambda y: y * hasattr(leaky, "conv"))(x)
[bool(v) for v in weight], bool(-index[1]), bool(weight[0] < 9)
paddle.vision.transforms.Resize(4)(image[0, :3]), paddle.vision.transforms.hflip(image[0, :3])
list(paddle.io.DistributedBatchSampler(range(7), 3, shuffle=True))
""".strip().splitlines()


def leaves(result):
    if isinstance(result, list | tuple):
        return [leaf for item in result for leaf in leaves(item)]
    return [result.numpy() if isinstance(result, paddle.Tensor) else np.float64(result)]


def results():
    """Two arrays for each case: all its numbers, and its shapes and dtypes."""
    found = {}
    for case in CASES:
        arrays, key = leaves(eval(case)), str(zlib.crc32(case.encode()))
        found[key] = np.concatenate([np.ravel(array) for array in arrays]).astype("float32")
        found[f"{key}_types"] = np.array(
            f"{case}: {[(str(a.dtype), a.shape) for a in arrays]}".encode()
        )
    return found


if __name__ == "__main__":
    np.savez_compressed(sys.argv[1], **results())
