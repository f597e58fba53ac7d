"""Ragged batches: `lengths=`, padding and packing."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import hybridize as hz
from hybridize import nn
from hybridize.nn.utils import rnn

their_rnn = torch.nn.utils.rnn


def sequences(lengths):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((length, 3), np.float32) for length in lengths]


def twins(kind, **options):
    torch.manual_seed(0)
    theirs, ours = (getattr(library, kind)(3, 4, **options) for library in (torch.nn, nn))
    ours.load_state_dict({name: value.numpy() for name, value in theirs.state_dict().items()})
    return ours, theirs


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_padding_never_changes_a_result(kind, static):
    ours, theirs = twins(kind, bidirectional=True, batch_first=True, num_layers=1 if static else 2)
    ours.hybridize(static)
    for lengths in ([2, 5, 1], [3, 7]):
        items = sequences(lengths)
        packed, state = theirs(their_rnn.pack_sequence(list(map(torch.tensor, items)), False))
        expected, _ = their_rnn.pad_packed_sequence(packed, batch_first=True)
        padded = rnn.pad_sequence(items, batch_first=True, padding_value=np.nan)
        found, final = ours(padded, lengths=hz.tensor(lengths))
        for layer, y, last in ((theirs, expected, state), (ours, found, final)):
            layer.zero_grad()
            ((y * y).sum() + last[-1].sum()).backward()
        assert_allclose(found, expected.detach().numpy(), atol=1e-5)
        assert_allclose(final[-1], state[-1].detach().numpy(), atol=1e-5)
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            assert_allclose(a.grad, b.grad.numpy(), atol=1e-5)
    assert ours.captures == static


@pytest.mark.parametrize("static", [False, True])
def test_a_packed_sequence_through_a_layer(static):
    ours, theirs = twins("GRU", bidirectional=True)

    def encode(layer, tools, x, lengths):
        y, state = layer(tools.pack_padded_sequence(x, lengths, enforce_sorted=False))
        return *tools.pad_packed_sequence(y, True, -1.0, total_length=6), state, y.data

    run = hz.to_static(encode) if static else encode
    for lengths in ([2, 5, 1], [4, 3]):
        x = rnn.pad_sequence(sequences(lengths)).numpy()
        expected = encode(theirs, their_rnn, torch.tensor(x), lengths)
        for a, b in zip(run(ours, rnn, hz.tensor(x), hz.tensor(lengths)), expected, strict=True):
            assert_allclose(a, b.detach().numpy(), atol=1e-5, strict=True)


def test_packing_round_trip():
    items = sequences([2, 4, 1])
    packed = rnn.pack_sequence(items, enforce_sorted=False)
    expected = their_rnn.pack_sequence(list(map(torch.tensor, items)), enforce_sorted=False)
    for a, b in zip(packed, expected, strict=True):
        assert_array_equal(a, b.numpy())
    for a, b in zip(rnn.unpack_sequence(packed), items, strict=True):
        assert_array_equal(a, b)
    assert rnn.pad_sequence([[1, 2], [3]], True, padding_side="left").tolist() == [[1, 2], [0, 3]]
    with pytest.raises(ValueError, match="enforce_sorted=False"):
        rnn.pack_sequence(items)


@pytest.mark.parametrize("static", [False, True])
def test_empty_sequences_keep_their_state(static):
    layer, state = nn.RNN(3, 4).hybridize(static), hz.ones((1, 2, 4))
    y, final = layer(hz.ones((5, 2, 3)), state, hz.tensor([0, 5]))
    assert not y[:, 0].numpy().any() and final[0, 0].tolist() == [1] * 4
    y, final = layer(hz.ones((0, 2, 3)), state, hz.tensor([0, 0]))
    assert y.shape == (0, 2, 4)
    assert_array_equal(final, state)
