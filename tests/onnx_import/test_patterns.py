"""Spelled-out layers become composites, but only where the result is the same."""

import numpy as np
import pytest
from onnx_import.support import assert_matches_runtime, floats, graph_of, op_names, parse

pytestmark = pytest.mark.usefixtures("without_compiling")

LAYER_NORM = """g (float[n, 6, 6] x) => (float[] y) <float two = {2}, float eps = {0.001}> {
    mean = ReduceMean<axes = [-1]>(x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean<axes = [-1]>(squares)
    shifted = Add(variance, eps)
    deviation = Sqrt(shifted)
    normal = Div(centred, deviation)
    scaled = Mul(normal, weight)
    y = Add(scaled, bias)
}"""
GELU = """g (float[n, 6, 6] x) => (float[] y)
        <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
    inner = Div(x, root)
    curve = Erf(inner)
    gate = Add(curve, one)
    gated = Mul(x, gate)
    y = Mul(gated, half)
}"""
ATTENTION = """g (float[n, 6, 6] x, float[n, 6, 6] mask) => (float[] y)
        <float root = {2}, float zero = {0}> {
    keys = Transpose<perm = [0, 2, 1]>(x)
    product = MatMul(x, keys)
    scaled = Div(product, root)
    scores = Add(scaled, mask)
    weights = Softmax<axis = -1>(scores)
    y = MatMul(weights, weight_rows)
}"""
WITHOUT_NAN = "bad = IsNaN(weights)  kept = Where(bad, zero, weights)  y = MatMul(kept,"


def build(text):
    return parse(text, 13, weight=floats(6), bias=floats(6, seed=1), weight_rows=floats(6, 4))


@pytest.mark.parametrize(("text", "name"), [(LAYER_NORM, "layer_norm"), (GELU, "gelu")])
def test_a_pattern_is_one_node_under_our_name(text, name):
    (node,) = graph_of(build(text)).nodes
    assert node.op.name == node.source.operation == name
    assert_matches_runtime(build(text), [floats(2, 6, 6)])


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (LAYER_NORM, "[-1]>(x)", "[1]>(x)"),
        (LAYER_NORM, "[-1]>(squares)", "[1, 2]>(squares)"),
        (LAYER_NORM, "[-1]>(x)", "[-1], keepdims = 0>(x)"),
        (LAYER_NORM, "Pow(centred", "Pow(x"),
        (LAYER_NORM, "Div(centred", "Div(x"),
        (GELU, "1.4142135", "1.414"),
        (GELU, "one = {1}", "one = {2}"),
        (GELU, "half = {0.5}", "half = {0.6}"),
        (GELU, "Mul(x, gate)", "Mul(inner, gate)"),
    ],
)
def test_a_near_miss_is_left_alone(text, old, new):
    model = build(text.replace(old, new))
    assert not {"layer_norm", "gelu"} & set(op_names(model))
    assert_matches_runtime(model, [floats(6, 6, 6)])


@pytest.mark.parametrize("text", [ATTENTION, ATTENTION.replace("y = MatMul(weights,", WITHOUT_NAN)])
def test_attention_agrees_on_hidden_rows_and_nan(text):
    x, mask = floats(3, 6, 6), floats(3, 6, 6, seed=1)
    mask[0, 2], mask[1, :, 3], x[2, 1, 1] = -np.inf, -np.inf, np.nan
    assert "attention" in op_names(build(text))
    assert_matches_runtime(build(text), [x, mask])


def test_attention_needs_softmax_over_the_keys():
    model = build(ATTENTION.replace("axis = -1", "axis = 1"))
    assert "attention" not in op_names(model)
    assert_matches_runtime(model, [floats(2, 6, 6), floats(2, 6, 6, seed=1)])


def test_the_standard_attention_operator_becomes_ours():
    text = """g (float[n, 4, t, 8] q, float[n, 2, s, 8] k) => (float[] y) {
        y = Attention<is_causal = 1>(q, k, k)
    }"""
    assert "attention" in op_names(parse(text, 23))
    assert_matches_runtime(parse(text, 23), [floats(2, 4, 5, 8), floats(2, 2, 5, 8)])
