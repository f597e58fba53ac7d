"""`torch.nn`'s layers: one capture serves two sizes, with PyTorch's values, gradients and state."""

import pytest
import torch
from gradient_agreement import agree_in_gradients
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, rnn
from torch_agreement import without_compiler

import hybridize as hz

CLOSE = {"atol": 2e-5, "rtol": 1e-4}  # sums of float32 in another order
SEQUENCES = [(2, 5, 4), (3, 7, 4)]
SHAPES = {
    "rows": [(3, 4), (5, 4)],
    "sequences": SEQUENCES,
    "signals": [(2, 4, 6), (3, 4, 9)],
    "images": [(2, 4, 6, 6), (3, 4, 8, 10)],
    "volumes": [(2, 4, 4, 4, 4), (1, 4, 5, 4, 6)],
}
LAYERS = {
    "rows": """
        Linear(4, 3); BatchNorm1d(4); BatchNorm1d(4, momentum=None); PReLU(4); PReLU(); GLU()
        Softmax(1); LogSoftmax(-1); Softmin(1); Softplus(2, 1); Softsign(); Tanhshrink()
        GELU(); GELU("tanh"); LogSigmoid(); Hardshrink(); Softshrink(); RReLU().eval()
        LSTMCell(4, 3); GRUCell(4, 3, bias=False); RNNCell(4, 3, nonlinearity="relu")
        Dropout().eval(); AlphaDropout().eval(); Unflatten(1, (2, 2)); LSTM(4, 3)
    """,
    "sequences": """
        LayerNorm(4); RMSNorm(4); LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        LSTM(4, 3, proj_size=2, bias=False); GRU(4, 3, 2); RNN(4, 3, bidirectional=True)
    """,
    "signals": """
        Conv1d(4, 2, 3, padding=1, padding_mode="circular"); ConvTranspose1d(4, 2, 3, 2)
        MaxPool1d(2, return_indices=True); AvgPool1d(3, 2, 1); AdaptiveAvgPool1d(4); LPPool1d(2, 2)
        InstanceNorm1d(4, affine=True, track_running_stats=True); ReflectionPad1d(2)
        Upsample(scale_factor=2, mode="linear"); Dropout1d().eval()
    """,
    "images": """
        Conv2d(4, 6, 3, 2, 1, groups=2); Conv2d(4, 2, 2, padding="same", dilation=2)
        ConvTranspose2d(4, 2, 3, 2, 1, 1); BatchNorm2d(4); BatchNorm2d(4).eval(); GroupNorm(2, 4)
        InstanceNorm2d(4); LocalResponseNorm(2); MaxPool2d(3, 2, 1, ceil_mode=True); AvgPool2d(2)
        AdaptiveAvgPool2d((None, 3)); AdaptiveMaxPool2d(2); Flatten(); PixelShuffle(2)
        PixelUnshuffle(2); ChannelShuffle(2); Unfold(2, padding=1); ZeroPad2d((1, -1, 2, 0))
        ReplicationPad2d(1); Upsample(scale_factor=2); UpsamplingBilinear2d((5, 7)); Softmax2d()
    """,
    "volumes": "Conv3d(4, 2, 2); BatchNorm3d(4); MaxPool3d(2); AvgPool3d(2); AdaptiveAvgPool3d(1)",
}
IN_PLACE = "ReLU ReLU6 LeakyReLU ELU SELU CELU SiLU Mish Hardtanh Hardswish Hardsigmoid"


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def inputs(shapes):
    return [[torch.randn(shape, requires_grad=True)] for shape in shapes]


class Using(nn.Module):
    """A function of a layer and of the inputs."""

    def __init__(self, layer, function):
        super().__init__()
        self.layer = layer
        self.function = function

    def forward(self, *arguments):
        return self.function(self.layer, *arguments)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (kind, text.strip())
        for kind, texts in LAYERS.items()
        for text in texts.strip().replace("\n", ";").split(";")
    ],
)
def test_layer(kind, text):
    agree_in_gradients(eval(text, vars(nn)), *inputs(SHAPES[kind]), **CLOSE)


@pytest.mark.parametrize("name", IN_PLACE.split())
def test_an_activation_in_place_changes_its_argument(name):
    def function(layer, x):
        y = x * 3
        return layer(y[1:]), y

    agree_in_gradients(Using(getattr(nn, name)(inplace=True), function), *inputs(SEQUENCES))


@pytest.mark.parametrize("wrap", [parametrizations.weight_norm, parametrizations.spectral_norm])
def test_computed_weights(wrap):
    agree_in_gradients(wrap(nn.Conv1d(4, 3, 2)), *inputs(SHAPES["signals"]), **CLOSE)


def test_dropout_gives_its_very_argument_in_evaluation():
    def function(x):
        y = x + 1
        F.dropout(y, training=False).mul_(2)
        return y

    agree_in_gradients(function, *inputs(SEQUENCES))


@pytest.mark.parametrize(
    "kind", [nn.Dropout, nn.Dropout1d, nn.AlphaDropout, nn.FeatureAlphaDropout]
)
def test_dropout_has_pytorchs_values_in_their_shares(kind):
    layer = kind(0.25)
    x = torch.ones(100, 100, 2)
    with without_compiler():
        values, counts = hz.to_static(layer)(x).unique(return_counts=True)
    torch.testing.assert_close(values, layer(x).unique())
    assert abs(counts[0] / x.numel() - 0.25) < 0.02


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Embedding(6, 3, padding_idx=1),
        lambda: nn.Embedding(6, 3, max_norm=1.0),
        lambda: nn.EmbeddingBag(6, 3, padding_idx=2),
        lambda: nn.EmbeddingBag(6, 3, mode="sum"),
        lambda: nn.EmbeddingBag(6, 3, mode="max"),
    ],
)
def test_embeddings(make):
    agree_in_gradients(make(), [torch.randint(6, (2, 5))], [torch.randint(6, (3, 4))])


def test_unpooling_and_folding():
    def function(x):
        pooled, places = F.max_pool2d(x, 2, return_indices=True)
        return F.max_unpool2d(pooled, places, 2), F.fold(F.unfold(x, 3), x.shape[2:], 3)

    agree_in_gradients(function, *inputs(SHAPES["images"]), **CLOSE)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_packed_sequences(kind):
    def function(layer, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        output, state = layer(packed)
        return rnn.pad_packed_sequence(output, batch_first=True, padding_value=-1.0), state

    short, long = inputs(SEQUENCES)
    calls = [*short, torch.tensor([2, 4])], [*long, torch.tensor([3, 7, 1])]
    agree_in_gradients(Using(kind(4, 3, bidirectional=True), function), *calls, **CLOSE)


def test_losses():
    def function(x, labels):
        soft = x.detach().flip(1).softmax(1)
        return (
            nn.CrossEntropyLoss(ignore_index=1, label_smoothing=0.1)(x, labels),
            nn.NLLLoss(reduction="none")(x, labels),
            nn.MultiMarginLoss()(x, labels),
            nn.MSELoss()(x, soft),
            nn.SmoothL1Loss()(x, soft),
            nn.BCEWithLogitsLoss()(x, soft),
            nn.KLDivLoss(reduction="batchmean")(x, soft),
        )

    calls = [[x, torch.arange(len(x)) % 4] for (x,) in inputs(SHAPES["rows"])]
    agree_in_gradients(function, *calls)


def test_attention_with_shared_heads_and_a_query_that_sees_nothing():
    def function(x):
        query = x.unflatten(2, (4, 1)).transpose(1, 2)
        key = query[:, :2] * 2
        mask = (torch.arange(x.shape[1]) > 0)[:, None] & (x[0, :, 0] > -1)
        return (
            F.scaled_dot_product_attention(query, key, key, mask, enable_gqa=True),
            F.scaled_dot_product_attention(
                query[:, :, 1:], query, query, is_causal=True, scale=2.0
            ),
        )

    agree_in_gradients(function, *inputs(SEQUENCES), **CLOSE)


def with_padding(*rows):
    """Inputs with masks that are true at padding."""
    masks = [torch.tensor([[mark == "-" for mark in row] for row in text.split()]) for text in rows]
    return [[torch.randn(*mask.shape, 4), mask] for mask in masks]


def attend(layer, x, padding):
    future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
    return (
        layer(x, x, x),
        layer(x, x, x, key_padding_mask=padding, need_weights=False),
        layer(x, x, x, key_padding_mask=padding, attn_mask=future, average_attn_weights=False),
        layer(x[:, :2], x, x * 2),
    )


def encode(layer, x, padding):
    return layer(x, src_key_padding_mask=padding)


def translate(layer, x, padding):
    future = layer.generate_square_subsequent_mask(x.shape[1])
    return layer(x, x * 2, tgt_mask=future, src_key_padding_mask=padding)


def encoder_layer(**options):
    return nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True, **options)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("infers", [False, True], ids=["ordinary path", "fast path"])
@pytest.mark.parametrize(
    ("make", "function"),
    [
        (lambda: nn.MultiheadAttention(4, 2, batch_first=True), attend),
        (lambda: encoder_layer(norm_first=True, activation="gelu"), encode),
        (lambda: nn.TransformerEncoder(encoder_layer(), 2), encode),
        (lambda: nn.Transformer(4, 2, 1, 1, 8, 0.0, batch_first=True), translate),
    ],
    ids=["attention", "layer", "encoder", "transformer"],
)
def test_transformers(make, function, infers):
    model = Using(make(), function).train(not infers)
    calls = with_padding("xxx- xxxx", "xx--- xxxx- x----", "x-x xx-")
    with torch.set_grad_enabled(not infers):
        agree_in_gradients(model, *calls, **CLOSE)


def test_the_fast_path_gives_nan_for_a_query_that_sees_nothing():
    model = Using(nn.MultiheadAttention(4, 2, batch_first=True), attend).eval()
    with torch.no_grad():
        agree_in_gradients(model, *with_padding("-xx ---"), **CLOSE)


def test_a_small_network_as_native_code():
    layers = nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(True), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2))
    agree_in_gradients(model, *inputs(SHAPES["images"]), native=True, **CLOSE)
