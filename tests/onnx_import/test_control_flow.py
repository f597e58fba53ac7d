"""Branches, loops, sequences and functions, against ONNX Runtime."""

import numpy as np
import pytest
from onnx_import.support import assert_matches_runtime, floats, graph_of, load, parse

import hybridize as hz

ROWS = [[floats(n, 3)] for n in (4, 1, 7)]


def test_branches_may_differ_in_size():
    text = """g (float[n, 3] x, bool flag) => (float[m, 3] y) {
        y = If(flag) <
            then_branch = a () => (float[] t) { t = Concat<axis = 0>(x, x) },
            else_branch = b () => (float[] e) { e = Neg(x) }>
    }"""
    assert_matches_runtime(parse(text), [floats(2, 3), True], [floats(4, 3), False])


def test_a_branch_on_a_size_may_change_the_rank():
    text = """g (float[n, t] x) => (y) {
        length = Shape<start = 1>(x)
        one = Constant<value_ints = [1]>()
        flag = Equal(length, one)
        y = If(flag) <
            then_branch = a () => (float[] t) { t = Squeeze(x, one) },
            else_branch = b () => (float[] e) { e = Identity(x) }>
    }"""
    assert_matches_runtime(parse(text), [floats(2, 1)], [floats(2, 3)], [floats(5, 1)])


def test_a_branch_on_data_that_changes_the_rank_is_refused_where_it_matters():
    text = """g (float[1] x, bool flag) => (y) {
        y = If(flag) <
            then_branch = a () => (float[] t) { t = Squeeze(x) },
            else_branch = b () => (float[] e) { e = Identity(x) }>
    }"""
    assert_matches_runtime(parse(text), [floats(1), True])
    with pytest.raises(NotImplementedError, match="Only then_branch"):
        load(parse(text))(floats(1), np.array(False))


def test_a_branch_that_cannot_fit_fails_only_when_taken():
    text = """g (float[3] x, float[2] other, bool flag) => (float[3] y) {
        y = If(flag) <
            then_branch = a () => (float[] t) { t = Add(x, other) },
            else_branch = b () => (float[] e) { e = Neg(x) }>
    }"""
    model = load(parse(text))
    np.testing.assert_array_equal(model(floats(3), floats(2), np.array(False)), -floats(3))
    with pytest.raises(hz.ShapeError, match="broadcast"):
        model(floats(3), floats(2), np.array(True))


def test_a_branch_may_have_the_wrong_rank_for_sizes_that_it_is_not_meant_for():
    text = """g (float[n, 4, t] x, bool flag) => (float[] y) {
        length = Shape<start = 2>(x)
        last = Constant<value_ints = [-1]>()
        one = Constant<value_ints = [1]>()
        short = Equal(length, one)
        rows = If(short) <
            then_branch = a () => (float[] s) { s = Squeeze(x, last) },
            else_branch = b () => (float[] i) { i = Identity(x) }>
        y = If(flag) <
            then_branch = c () => (float[] t) { t = Transpose<perm = [1, 0]>(rows) },
            else_branch = d () => (float[] e) { e = Flatten(rows) }>
    }"""
    assert_matches_runtime(parse(text), [floats(2, 4, 1), True], [floats(2, 4, 3), False])


def test_a_loop_with_growing_state_an_early_exit_and_stacked_outputs():
    text = """g (float[n, 3] x, int64 trips) => (float[m, 3] grown, float[k, 3] sums) {
        go = Constant<value = bool {1}>()
        grown, sums = Loop(trips, go, x) <body = b (int64 i, bool c, float[] s)
                => (bool more, float[] next, float[] total) {
            zero = Constant<value_ints = [0]>()
            limit = Constant<value_int = 30>()
            next = Concat<axis = 0>(s, x)
            total = ReduceSum<keepdims = 0>(next, zero)
            count = Size(next)
            more = Less(count, limit)
        }>
    }"""
    assert_matches_runtime(parse(text), [floats(2, 3), 2], [floats(2, 3), 99], [floats(1, 3), 1])
    grown, sums = load(parse(text))(floats(2, 3), np.array(0))
    assert (grown.shape, sums.shape) == ((2, 3), (0, 3))


def test_stacked_outputs_whose_size_is_found_in_the_body():
    text = """g (float[n] x, int64 trips) => (int64[k, 1, m] found) {
        found = Loop(trips, "") <body = b (int64 i, bool c) => (bool more, int64[] at) {
            more = Identity(c)
            positive = Relu(x)
            at = NonZero(positive)
        }>
    }"""
    assert_matches_runtime(parse(text), [floats(9), 3])
    assert load(parse(text))(floats(9), np.array(0)).shape == (0, 1, 0)


def test_scan_with_axes_and_directions():
    text = """g (float[n, 3] x) => (float[n] last, float[n, 3] all) {
        axis = Constant<value_ints = [1]>()
        start = ReduceMax<keepdims = 0>(x, axis)
        last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1],
            scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[n] s, float[n] item) => (float[n] next, float[n] out) {
                next = Sub(item, s)
                out = Tanh(next)
            }>
    }"""
    assert_matches_runtime(parse(text), *ROWS)


def test_a_sequence_whose_length_is_free():
    text = """g (float[n, 3] x) => (float[] joined, float[] item, int64 count) {
        rows = SplitToSequence<keepdims = 0>(x)
        last = Constant<value_int = -1>()
        first = Constant<value_int = 0>()
        extra = Constant<value_floats = [1.0, 2.0]>()
        longer = SequenceInsert(rows, extra, last)
        shorter = SequenceErase(longer, first)
        joined = ConcatFromSequence<axis = 0>(shorter)
        item = SequenceAt(longer, last)
        count = SequenceLength(longer)
    }"""
    assert_matches_runtime(parse(text), *ROWS)


def test_a_position_outside_a_sequence_is_an_error():
    text = """g (float[3] x, int64 at) => (float[3] y) {
        pair = SequenceConstruct(x, x)
        y = SequenceAt(pair, at)
    }"""
    with pytest.raises(IndexError, match="out of range"):
        load(parse(text))(floats(3), np.array(2))


FUNCTIONS = """g (float[n, 3] x) => (float[n, 3] y) {
    h = local.Twice<slope = 0.5>(x)
    y = local.Leak(h)
}
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Twice <slope> (a) => (c) { b = local.Leak<rate = @slope>(a)  c = local.Leak<rate = @slope>(b) }
<domain: "local", opset_import: ["" : 18]>
Leak <rate: float = 0.25> (a) => (b) { b = LeakyRelu<alpha = @rate>(a) }
"""


def test_local_functions_pass_attributes_on_and_have_defaults():
    x = floats(4, 3)
    np.testing.assert_allclose(load(parse(FUNCTIONS))(x), np.where(x < 0, x / 16, x))


def test_a_function_that_calls_itself_is_refused():
    text = FUNCTIONS.replace("LeakyRelu<alpha = @rate>", "local.Leak")
    with pytest.raises(hz.FormatError, match="calls itself"):
        load(parse(text))


def test_shape_arithmetic_leaves_nothing_to_run():
    text = """g (float[n, t, 12] x) => (float[] y) {
        shape = Shape(x)
        zero = Constant<value_ints = [0]>()
        two = Constant<value_ints = [2]>()
        rest = Constant<value_ints = [-1]>()
        outer = Slice(shape, zero, two)
        rows = ReduceProd(outer)
        width = Gather(shape, rest)
        half = Div(width, two)
        target = Concat<axis = 0>(rows, rest, half)
        y = Reshape(x, target)
    }"""
    graph = graph_of(parse(text))
    n, t, _ = graph.parameters[0].shape
    assert graph.results[0].shape == (n * t, 2, 6)
    assert {node.op.name for node in graph.walk()} <= {"reshape", "check_size"}
    assert load(parse(text))(floats(2, 3, 12)).shape == (6, 2, 6)


def test_each_trip_draws_new_random_numbers():
    text = """g (int64 trips) => (float[k, 50] drawn) {
        drawn = Loop(trips, "") <body = b (int64 i, bool c) => (bool more, float[] r) {
            more = Identity(c)
            early = Less(i, trips)
            r = If(early) <
                then_branch = t () => (float[] u) {
                    u = RandomUniform<shape = [50], low = 2.0, high = 3.0>()
                },
                else_branch = e () => (float[] v) { v = RandomNormal<shape = [50]>() }>
        }>
    }"""
    model = load(parse(text))
    drawn = np.concatenate([model(np.array(2)), model(np.array(2))])
    assert len(np.unique(drawn[:, 0])) == 4
    assert ((drawn >= 2) & (drawn < 3)).all()
