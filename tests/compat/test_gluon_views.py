import numpy as np
import pytest
from compat.gluon_view_cases import CASES

import hybridize as hz
from hybridize._ops import write_through
from hybridize.compat.mxnet import autograd, gluon, init, nd


def hybridized(function):
    block = gluon.nn.HybridLambda(lambda F, *xs: function(*xs))
    block.hybridize()
    return block


@pytest.mark.parametrize("name", CASES)
def test_views_are_those_of_mxnet(name):
    function, expected = CASES[name]
    eager, captured = nd.arange(12).reshape(3, 4), nd.arange(12)
    assert function(eager).asscalar() == pytest.approx(expected)
    assert hybridized(function)(captured.reshape(3, 4)).asscalar() == pytest.approx(expected)
    np.testing.assert_allclose(captured.asnumpy(), eager.asnumpy().ravel(), rtol=1e-6)


def test_views_follow_training():
    layer = gluon.nn.Dense(1, in_units=2, use_bias=False)
    layer.initialize(init.One())
    row, slope = layer.weight.data()[0], layer.weight.grad()[0]
    with autograd.record():
        y = layer(nd.array([[1, 2]]))
    y.backward()
    gluon.Trainer(layer.collect_params(), "sgd", {"learning_rate": 1}).step(1)
    assert (row.asnumpy().tolist(), slope.asnumpy().tolist()) == ([0, -1], [1, 2])


def test_a_graph_refuses_to_write_one_of_two_inputs_that_share():
    def change(x, row):
        x += 1
        return row * 1

    x = nd.ones((2, 2))
    with pytest.raises(hz.HybridizeError, match="shares its memory"):
        hybridized(change)(x, x[0])


@pytest.mark.parametrize("other", [lambda x: x[1], lambda x: x[1] * 1])
def test_a_view_that_the_data_chooses_is_never_written_alone(other):
    def change(x):
        row = x[0] if x.sum() > 0 else other(x)
        row += 1
        return x.sum()

    with pytest.raises(hz.HybridizeError):
        hybridized(change)(nd.ones((2, 2)))


def test_a_view_that_the_data_chooses_is_never_read_stale():
    def change(x):
        row = x[0] if x.sum() > 0 else x[1]
        x += 1
        return row.sum()

    with pytest.raises(hz.HybridizeError):
        hybridized(change)(nd.ones((2, 2)))


def test_links_end_with_their_views():
    x = nd.ones((2, 2))
    row = x[0]
    key = id(x.tensor)
    assert write_through._links_to[key]
    del row
    assert not write_through._links_to[key]
    del x
    assert key not in write_through._links_to
