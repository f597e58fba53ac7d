"""Gluon programs that run on MXNet and on the adapter alike.

Each takes the package and whether to hybridize, and returns arrays. Run with MXNet 1.9.1, this file
records them in `data/gluon_cases.npz`.
"""

import functools
import tempfile
from pathlib import Path

import numpy as np

RECORDED = Path(__file__).parent / "data" / "gluon_cases.npz"


def sample(mx, *shape, seed=0):
    return mx.nd.array(np.random.RandomState(seed).randn(*shape))


def flat(value):
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in flat(item)]
    return [value]


def trained(mx, net, hybrid, *inputs):
    """The names, outputs and gradients of a block whose weights depend only on their order."""
    net.initialize()
    net(*inputs)
    params = net.collect_params()
    for seed, (name, parameter) in enumerate(params.items()):
        value = sample(mx, *parameter.shape, seed=seed) * 0.4
        parameter.set_data(value.abs() + 0.5 if name.endswith("var") else value)
    net.hybridize(hybrid)
    with mx.autograd.record():
        outputs = flat(net(*inputs))
        loss = sum((y * sample(mx, *y.shape)).sum() for y in outputs)
    loss.backward()
    grads = [p.grad() for p in params.values() if p.grad_req != "null"]
    names = np.array([*params, *net._collect_params_with_prefix()])
    return [names, *outputs, *grads, *flat(net(*inputs))]


def stack(build, *shape):
    def case(mx, hybrid):
        net = mx.gluon.nn.HybridSequential(prefix="net_")
        with net.name_scope():
            net.add(*build(mx.gluon.nn))
        return trained(mx, net, hybrid, sample(mx, *shape))

    return case


def branches(mx, hybrid):
    nn, contrib = mx.gluon.nn, mx.gluon.contrib.nn
    net = contrib.HybridConcurrent(axis=1, prefix="net_")
    with net.name_scope():
        inner = nn.HybridSequential(prefix="")
        inner.add(nn.Conv2D(2, 1), nn.HybridLambda(lambda F, x: F.clip(x, 0, 6, name="relu6")))
        net.add(contrib.Identity(), inner, nn.Conv2D(2, 1))
    return trained(mx, net, hybrid, sample(mx, 2, 3, 4, 4))


def layer(kind, mx, hybrid):
    net = getattr(mx.gluon.rnn, kind)(3, 2, layout="NTC", bidirectional=True, prefix="r_")
    states = [sample(mx, *x.shape) for x in net.begin_state(2)]
    return trained(mx, net, hybrid, sample(mx, 2, 4, 5), states)


def unrolled(mx, hybrid):
    rnn = mx.gluon.rnn

    class Net(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="net_")
            with self.name_scope():
                self.cell = rnn.HybridSequentialRNNCell()
                self.cell.add(rnn.BidirectionalCell(rnn.LSTMCell(2), rnn.GRUCell(2)))
                self.top = rnn.RNNCell(3)

        def hybrid_forward(self, F, x, lengths):
            y, states = self.cell[0].unroll(4, x, merge_outputs=True, valid_length=lengths)
            return self.top.unroll(4, y, merge_outputs=False), states

    return trained(mx, Net(), hybrid, sample(mx, 2, 4, 5), mx.nd.array([4, 2]))


def control_flow(mx, hybrid):
    class Net(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__(prefix="net_")
            self.w = self.params.get("w", shape=(3,))

        def hybrid_forward(self, F, x, w):
            rows, last = F.contrib.foreach(lambda r, s: (r * s[0], [F.tanh(r + s[0])]), x, [w])
            y = F.contrib.cond(last[0].sum() > 0, lambda: rows * 2, lambda: rows - 1)
            steps, final = F.contrib.while_loop(
                lambda i, v: i < 3,
                lambda i, v: ([v * 2], [i + 1, v * w]),
                [F.zeros((1,)), last[0]],
                max_iterations=5,
            )
            return y, steps[0].slice_axis(axis=0, begin=0, end=3), final[1]

    return trained(mx, Net(), hybrid, sample(mx, 4, 3))


def losses(mx, hybrid):
    loss, x, y = mx.gluon.loss, sample(mx, 4, 3), sample(mx, 4, 3, seed=1)
    calls = [
        (loss.L2Loss(weight=3.0), x, y, y.abs()),
        (loss.L1Loss(), x, y),
        (loss.HuberLoss(0.5), x, y),
        (loss.SquaredHingeLoss(), x, y.sign()),
        (loss.LogisticLoss(), x, y.sign()),
        (loss.SigmoidBCELoss(), x, y > 0, None, y.abs()),
        (loss.SigmoidBCELoss(from_sigmoid=True), x.sigmoid(), y > 0),
        (loss.SoftmaxCELoss(), x, y.argmax(axis=1)),
        (loss.SoftmaxCELoss(sparse_label=False), x, y.softmax()),
        (loss.KLDivLoss(from_logits=False), x, y.softmax()),
        (loss.TripletLoss(), x, y, x * y),
        (loss.L2Loss(), x[:, 0], y[:, 0]),
    ]
    for block, *_ in calls:
        block.hybridize(hybrid)
    return [block(*inputs) for block, *inputs in calls]


def optimizers(mx, hybrid):
    found, schedules = [], mx.lr_scheduler
    for name, options in [
        ("sgd", {"momentum": 0.9, "lr_scheduler": schedules.FactorScheduler(2, 0.5)}),
        ("sgd", {"lr_scheduler": schedules.CosineScheduler(4, 0.2, warmup_steps=2)}),
        ("nag", {"momentum": 0.9, "lr_scheduler": schedules.MultiFactorScheduler([1, 3], 0.5)}),
        ("adam", {"epsilon": 0.01}),
        ("adagrad", {"eps": 0.01}),
        ("rmsprop", {"epsilon": 0.01}),
        ("rmsprop", {"centered": True}),
        ("adadelta", {}),
    ]:
        net = mx.gluon.nn.Dense(2, in_units=3)
        net.initialize(mx.init.Constant(0.5))
        net.bias.lr_mult = 2
        settings = {"learning_rate": 0.1, "wd": 0.1, "clip_gradient": 0.8, **options}
        trainer = mx.gluon.Trainer(net.collect_params(), name, settings)
        for step in range(5):
            with mx.autograd.record():
                loss = (net(sample(mx, 4, 3, seed=step)) - 1) ** 2
            loss.backward()
            trainer.step(4)
        found += [net.weight.data(), net.bias.data()]
    return found


def arrays(mx, hybrid):
    nd, x = mx.nd, sample(mx, 2, 3, 4)
    y = x.copy()
    y[0, 1] = 5
    y[:, 2] += 1
    y[1, 0, 0] = x.sum()
    y *= 2
    v = nd.arange(4)
    v.attach_grad("add")
    for _ in range(2):
        with mx.autograd.record():
            z = v * v
        z.backward()
    kernel = nd.zeros((1, 1, 4, 4))
    mx.init.Bilinear()._init_weight("", kernel)
    return [
        mx.gluon.nn.SELU()(x),  # its gradient is wrong in MXNet, so only the value is compared
        *(y, v.grad, kernel, x[0, 0, 0], x[nd.array([1, 0])], x > 0, 2 - x, 2 / x, x % 2, x.T),
        *(x.reshape(0, -1), x.reshape((-3, 0)), x.sum(1), x.flatten(), nd.maximum(x, 0)),
        *(nd.one_hot(v, 5), nd.dot(x[0], x[1].T), nd.array([1, 2], dtype="int32") * 3),
        *(*nd.split(x, 2, axis=2), nd.concat(x, x, dim=0), nd.topk(x, k=2), nd.eye(2, 3)),
    ]


def corners(mx, hybrid):
    nd, x = mx.nd, sample(mx, 9, 12, 3)
    v = nd.arange(3)
    v.attach_grad()
    with mx.autograd.record():
        product = nd.array(v) * v
    product.backward()
    cell = mx.gluon.rnn.LSTMCell(2)
    cell.initialize(mx.init.Constant(0.1))
    module = mx.mod.Module(mx.sym.var("a") - mx.sym.var("b"), ["a", "b"], None)
    module.bind([("b", x.shape), ("a", x.shape)], for_training=False)
    module.set_params({}, {})
    module.forward(mx.io.DataBatch([x, x * 3]))
    batch = next(iter(mx.io.NDArrayIter({"b": x, "a": -x}, None, 2)))
    precise = nd.linspace(0, 1, 7, dtype="float64"), nd.arange(0, 1, 0.1, dtype="float64")
    return [
        *(v.grad, *module.get_outputs(), *batch.data),
        *flat(cell.unroll(12, x[:2], valid_length=nd.array([12, 1]))),
        *(mx.image.imresize(x, *size, 3) for size in ((5, 4), (15, 14))),
        *((values - values.astype("float32").astype("float64")) * 1e6 for values in precise),
    ]


def images(mx, hybrid):
    image, transforms = mx.image, mx.gluon.data.vision.transforms
    x = sample(mx, 9, 12, 3)
    pixels = (x.abs() * 50).astype("uint8")
    prepare = transforms.Compose(
        [
            transforms.CenterCrop(4),
            transforms.ToTensor(),
            transforms.Normalize((0.1, 0.2, 0.3), (1, 2, 3)),
        ]
    )
    data = mx.gluon.data.ArrayDataset(x, mx.nd.arange(9)).transform_first(lambda row: row * 2)
    return [
        *(image.imresize(x, 5, 7), image.resize_short(x, 6), image.center_crop(x, (20, 5))[0]),
        prepare(pixels),
        *flat(list(mx.gluon.data.DataLoader(data, 4))),
    ]


def contexts(mx, hybrid):
    """A batch shared between two contexts, with a backward pass for each."""
    devices = [mx.cpu(0), mx.cpu(1)]
    net = mx.gluon.nn.Dense(2, in_units=3)
    net.initialize(mx.init.Constant(0.5), ctx=devices)
    net.hybridize(hybrid)
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    for _ in range(2):
        with mx.autograd.record():
            parts = mx.gluon.utils.split_and_load(sample(mx, 4, 3), devices)
            parts = [net(part) ** 2 for part in parts]
        for loss in parts:
            loss.backward()
        trainer.step(4)
    return [net.weight.data(mx.cpu(1)), net.bias.data(mx.cpu(0))]


def executors(mx, hybrid):
    cell = mx.gluon.contrib.rnn.LSTMPCell(3, 2, prefix="cell_")
    states = [mx.sym.var("h"), mx.sym.var("c")]
    steps, last = mx.sym.contrib.foreach(cell, mx.sym.var("data"), states)
    symbol = mx.sym.load_json(mx.sym.Group([mx.sym.gammaln(steps + 2), last[1]]).tojson())
    executor = symbol.simple_bind(mx.cpu(), data=(3, 2, 4), h=(2, 2), c=(2, 3))
    names = sorted(symbol.list_arguments())
    for seed, name in enumerate(names):
        executor.arg_dict[name][:] = sample(mx, *executor.arg_dict[name].shape, seed=seed) * 0.4
    seeds = [sample(mx, *y.shape) for y in executor.outputs]
    outputs = executor.forward(is_train=True)
    executor.backward(seeds)
    return [np.array(names), *outputs, *(executor.grad_dict[name] for name in names)]


def targets(mx, hybrid):
    contrib = mx.nd.contrib
    anchors = contrib.MultiBoxPrior(sample(mx, 1, 1, 3, 3), sizes=[0.4, 0.7], ratios=[1, 2])
    labels = mx.nd.array([[[1, 0.1, 0.13, 0.52, 0.6], [0, 0.45, 0.3, 0.93, 0.96], [-1] * 5]])
    scores = sample(mx, 1, 3, 27)
    return [
        *contrib.MultiBoxTarget(anchors, labels, scores),
        *contrib.MultiBoxTarget(anchors, labels, scores, negative_mining_ratio=2),
        *contrib.bipartite_matching(sample(mx, 2, 3, 4), threshold=0.1),
    ]


def custom(mx, hybrid):
    class Scale(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], in_data[0] * 3)

        def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
            self.assign(in_grad[0], req[0], out_grad[0] * out_data[0])

    @mx.operator.register("scale")
    class Properties(mx.operator.CustomOpProp):
        def create_operator(self, ctx, in_shapes, in_dtypes):
            return Scale()

    x = sample(mx, 2, 3)
    x.attach_grad()
    with mx.autograd.record():
        y = mx.nd.Custom(x, op_type="scale") * 2
    y.backward()
    return [y, x.grad]


def metrics(mx, hybrid):
    metric = mx.metric.create(["acc", "ce"])
    metric.add(mx.metric.Perplexity(ignore_label=1))
    for seed in range(2):
        metric.update([mx.nd.array([0, 2, 1, 2])], [sample(mx, 4, 3, seed=seed).softmax()])
    names, values = metric.get()
    return [np.array(names), np.array(values, "float32")]


def words(mx, hybrid):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "words.txt").write_text("a 1 2\nb 3 4\n")
        vectors = mx.contrib.text.embedding.CustomEmbedding(f"{folder}/words.txt")
    return [vectors.idx_to_vec, vectors.get_vecs_by_tokens(["B", "c"], lower_case_backup=True)]


CASES = {
    "convolutions": stack(
        lambda nn: [
            nn.Conv2D(4, 3, 2, 1, activation="relu", use_bias=False),
            nn.BatchNorm(scale=False),
            nn.MaxPool2D(2, ceil_mode=True),
            nn.Conv2DTranspose(2, 3, 2, 1, 1, groups=2, in_channels=4),
            nn.ReflectionPad2D(1),
            nn.AvgPool2D(3, 2, 1, count_include_pad=False),
            nn.Flatten(),
            nn.Dense(3),
        ],
        2,
        3,
        9,
        9,
    ),
    "activations": stack(
        lambda nn: [
            nn.Conv1D(4, 2),
            nn.InstanceNorm(),
            nn.PReLU(),
            nn.ELU(),
            nn.LayerNorm(),
            nn.Swish(),
            nn.GroupNorm(2),
            nn.GELU(),
            nn.LeakyReLU(0.1),
            nn.Dense(2, flatten=False),
            nn.GlobalAvgPool1D(),
        ],
        2,
        3,
        6,
    ),
    "corners": corners,
    **{f.__name__: f for f in (contexts, executors, targets, custom, metrics, words)},
    **{kind: functools.partial(layer, kind) for kind in ("RNN", "LSTM", "GRU")},
    **{
        f.__name__: f
        for f in (branches, unrolled, control_flow, losses, optimizers, arrays, images)
    },
}


def run(name, mx, hybrid):
    return [x if isinstance(x, np.ndarray) else x.asnumpy() for x in CASES[name](mx, hybrid)]


if __name__ == "__main__":
    import mxnet

    results = {name: run(name, mxnet, False) for name in CASES}
    np.savez_compressed(
        RECORDED, **{f"{k}.{i}": x for k, xs in results.items() for i, x in enumerate(xs)}
    )
