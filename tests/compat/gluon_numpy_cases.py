"""Cases that run on MXNet 1.9.1 and on the adapter. Run this file on MXNet to record them."""

import collections
import importlib
import json
import math
from pathlib import Path

import numpy

RECORDED = Path(__file__).with_name("gluon_numpy_recorded.json")

_UNARY = """abs absolute sign sqrt exp expm1 log log1p log2 log10 sin cos tan sinh cosh tanh floor ceil
trunc negative arctan arcsinh fix rint square reciprocal cbrt degrees radians isnan isinf isfinite
logical_not round around sum prod mean std var cumsum sort argsort max min amax amin argmax argmin
all any nonzero ravel squeeze transpose flip zeros_like ones_like diff tril diag copy"""
_BINARY = """add subtract multiply divide true_divide power mod remainder maximum minimum hypot arctan2
equal not_equal greater greater_equal less less_equal outer"""
# Of `x`, which is (2, 3) floats, and `i`, which is (2, 3) integers.
IN_NUMPY_MODE = [f"np.{name}(x)" for name in _UNARY.split()]
IN_NUMPY_MODE += [f"np.{name}(x, x[0])" for name in _BINARY.split()]
IN_NUMPY_MODE += """
np.arcsin(x / 9); np.arccos(x / 9); np.arctanh(x / 9); np.arccosh(x + 1); np.invert(i)
i / 2; i / 2.5; 3 / i; i * 2.5; i + x; i.astype('int64') * x; i ** 2; 2 ** x; 1 - x; x % -4; np.exp(i)
i.sum(); i.mean(); (x > 1).sum(); (x > 1) * 2; (x > 1) * x; (x > 1).mean(); x @ x.T; -x; abs(-x)
np.bitwise_and(i, i[0]); np.bitwise_or(i, i[0]); np.bitwise_xor(i, i[0]); np.maximum(x, 2)
x.sum(axis=1, keepdims=True); x.mean(0); x.std(axis=1, ddof=1); x.argmax(1); x.cumsum(1)
x.reshape(-1, 2); x.reshape((6,)); x.flatten(); x.transpose(1, 0); x.swapaxes(0, 1); x.repeat(2, 0)
x.repeat(2); x.clip(min=1); np.clip(x, 1, 3)
x[0, 1]; x[:, None, 1]; x[::-1]; x[x > 2]; x[np.array([1, 0])]
x[[0, 1], i[0, :2]]; np.tile(x, 2); np.tile(x, (2, 1, 1)); np.roll(x, 1); np.roll(x, 1, 1)
np.split(x, 3, 1); np.split(x, [1], axis=1); np.concatenate([x, x], 1); np.stack((x, x), axis=-1)
np.vstack([x, x]); np.hstack([x, x]); np.meshgrid(x[0], x[:, 0]); np.expand_dims(x, -1)
np.moveaxis(x, 0, 1); np.broadcast_to(x, (2, 2, 3)); np.where(x > 1, x, 0); np.where(i, 1, 0)
np.unique(i % 2, return_counts=True); np.take(x, i[0, :2], axis=1)
np.dot(x, x.T); np.dot(x[0], x[1]); np.dot(x, np.stack([x.T, x.T])); np.matmul(x.T, x)
np.tensordot(x, x); np.einsum('ij,kj->ik', x, x); np.linalg.norm(x); np.linalg.norm(x, 1, 1)
np.pad(x, ((1, 0), (0, 2)), mode='constant'); np.full_like(i, 3); np.full((2,), 3); np.zeros((0, 2))
np.ones(()); np.eye(2, 3, 1); np.identity(2); np.arange(1, 2, 0.25); np.linspace(0, 1, 3)
np.array([1, 2]); np.array(3); np.array(i); npx.relu(x - 2); npx.sigmoid(x); npx.softmax(x, axis=0)
npx.log_softmax(x); npx.one_hot(i[0], 4); npx.pick(x, i[0, :2]); npx.topk(x, k=2); npx.erf(x)
npx.smooth_l1(x, scalar=0.5); npx.batch_flatten(x[None]); npx.batch_dot(x[None], x.T[None])
npx.sequence_mask(x, x[0, :2] + 0.5, True, value=-1, axis=1); npx.activation(x, act_type='tanh')
npx.multibox_prior(x[None, None], sizes=[0.5], ratios=[1, 2])
npx.pooling(x[None, None], kernel=(2, 2), pool_type='avg')
gluon.loss.L2Loss()(x, x * 2); gluon.loss.SoftmaxCELoss()(x, i[:, 0] % 3)
""".replace("\n", ";").split(";")
IN_NUMPY_MODE = [text.strip() for text in IN_NUMPY_MODE if text.strip()]


def described(value):
    if isinstance(value, (list, tuple)):
        return [part for item in value for part in described(item)]
    array = value.asnumpy()
    numbers = [float(f"{n:.7g}") for n in array.ravel().tolist()]
    return [[type(value).__name__, array.dtype.name, list(array.shape), numbers]]


def operands(np):
    return np.array([[0.5, 1.5, 2.5], [4, 3, 1]]), np.array([[1, 2, 3], [4, 5, 6]], dtype="int32")


def _filled(mx, net, x):
    array = mx.np.array if mx.npx.is_np_array() else mx.nd.array
    net.initialize(mx.init.Zero())
    net(x)
    for name, parameter in net._collect_params_with_prefix().items():
        shape = parameter.shape
        noise = numpy.random.RandomState(sum(name.encode())).rand(math.prod(shape)).reshape(shape)
        is_scale = name.endswith(("gamma", "var"))
        values = (
            noise + 0.5 if is_scale else (noise - 0.5) * 4 / math.prod(shape[1:] or [99]) ** 0.5
        )
        parameter.set_data(array(values.astype("float32")))
    return net


def training_in_numpy_mode(mx, hybrid):
    mx.npx.set_np()
    nn, np = mx.gluon.nn, mx.np

    class Head(nn.HybridBlock):
        def hybrid_forward(self, F, x):
            return F.np.concatenate([F.npx.relu(x), x.mean(axis=1, keepdims=True)], axis=1)

    net = nn.HybridSequential()
    net.add(nn.Conv2D(2, 2), nn.BatchNorm(), nn.MaxPool2D(), nn.Dense(3), Head())
    x = np.sin(np.arange(50)).reshape(2, 1, 5, 5)
    _filled(mx, net, x).hybridize(hybrid)
    with mx.autograd.record():
        loss = mx.gluon.loss.SoftmaxCELoss()(net(x), np.array([0, 3]))
    loss.backward()
    mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1}).step(2)
    return [loss, net[0].weight.grad(), net[3].weight.data()]


def gradients(mx, hybrid):
    functions = [
        lambda F, x: F.MakeLoss(x, grad_scale=3) * 5,
        lambda F, x: F.MakeLoss(x.reshape((2, 2, 1)), grad_scale=3, normalization="batch"),
        lambda F, x: F.MakeLoss(x, normalization="valid", valid_thresh=0.5),
        lambda F, x: F.clip(x, 0, 2),
        lambda F, x: F.maximum(x, 1),
        lambda F, x: F.broadcast_minimum(x, x * x),
    ]
    found = []
    for function in functions:
        block, x = mx.gluon.nn.HybridLambda(function), mx.nd.array([0, 1, 2, 3])
        block.hybridize(hybrid)
        x.attach_grad()
        with mx.autograd.record():
            y = block(x)
        y.backward()
        found += [y, x.grad]
    return found


def custom_function(mx, hybrid):
    class Reversed(mx.autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x * 2

        def backward(self, dy):
            return -dy * self.saved_tensors[0]

    x = mx.nd.array([1, 2])
    x.attach_grad()
    with mx.autograd.record():
        y = Reversed()(x) * 3
    y.backward()
    return [y, x.grad]


def cosine_loss(mx, hybrid):
    loss = mx.gluon.loss.CosineEmbeddingLoss(margin=0.1)
    loss.hybridize(hybrid)
    x = mx.nd.arange(6).reshape(3, 2)
    return loss(x, x.cos() + 1, mx.nd.array([1, -1, -1]))


def statistics_without_recording(mx, hybrid):
    norm = mx.gluon.nn.BatchNorm(in_channels=1)
    norm.initialize()
    norm.hybridize(hybrid)
    with mx.autograd.train_mode():
        y = norm(mx.nd.array([[1], [3]]))
    return [y, norm.running_mean.data()]


def blocks_on_symbols(mx, hybrid):
    gluon, x = mx.gluon, mx.nd.arange(12).reshape(2, 2, 3) / 9
    data = mx.sym.var("data")
    dense = _filled(mx, gluon.nn.Dense(2, activation="tanh"), x)
    head = gluon.SymbolBlock((-dense(data)).reshape((-1,)) ** 2, data, dense.collect_params())
    nested = gluon.SymbolBlock(head(data * 2), data, dense.collect_params())
    cell = gluon.rnn.LSTMCell(2, input_size=3)
    cell.initialize(mx.init.Constant(0.3))
    outputs, _ = cell.unroll(2, data, merge_outputs=True)
    return [head(x), nested(x), gluon.SymbolBlock(outputs, data, cell.collect_params())(x)]


def symbol_layers(mx, hybrid):
    data, x = mx.sym.var("data"), mx.nd.arange(18).reshape(2, 1, 3, 3) / 9
    y = mx.sym.Convolution(data, kernel=(2, 2), num_filter=2, no_bias=True, name="c")
    y = mx.sym.FullyConnected(mx.sym.BatchNorm(y, name="n"), num_hidden=2, name="f")
    assert y.list_arguments() == ["data", "c_weight", "n_gamma", "n_beta", "f_weight", "f_bias"]
    block = mx.gluon.SymbolBlock(y, data)
    block.initialize(mx.init.Constant(0.5))
    return [block(x), block(x), (data > 1).sum().eval(data=x)]


def vocabulary(mx, hybrid):
    text = importlib.import_module(f"{mx.__name__}.contrib.text")
    counts = text.utils.count_tokens_from_str("b a C\nc d b e e e", to_lower=True)
    assert isinstance(counts, collections.Counter)
    words = text.vocab.Vocabulary(counts, most_freq_count=4, reserved_tokens=["<pad>"])
    return mx.nd.array(words.to_indices([*"abcdez", "<pad>"]))


def classifier(name, side):
    def case(mx, hybrid):
        x = mx.nd.arange(3 * side * side).sin().reshape(1, 3, side, side)
        return _filled(mx, mx.gluon.model_zoo.vision.get_model(name, classes=3), x)(x)

    return case


_BLOCKS = (training_in_numpy_mode, gradients, cosine_loss, statistics_without_recording)
HYBRID = {case.__name__: case for case in _BLOCKS}
PROGRAMS = HYBRID | {
    case.__name__: case for case in (custom_function, blocks_on_symbols, symbol_layers, vocabulary)
}
PROGRAMS |= {name: classifier(name, 32) for name in ("resnet18_v1", "resnet18_v2", "mobilenet0.25")}

if __name__ == "__main__":
    import mxnet as mx

    results = {}
    for name, program in PROGRAMS.items():
        results[name] = described(program(mx, False))
        mx.npx.reset_np()
    mx.npx.set_np()
    names = dict(zip("xi", operands(mx.np), strict=True), np=mx.np, npx=mx.npx, gluon=mx.gluon)
    results |= {text: described(eval(text, names)) for text in IN_NUMPY_MODE}
    rows = (f"{json.dumps(name)}: {json.dumps(found)}" for name, found in results.items())
    RECORDED.write_text("{\n" + ",\n".join(rows) + "\n}\n")
