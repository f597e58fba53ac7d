"""Python's constructs, captured, against the same code run imperatively."""

import pytest
from capture.agreement import VECTORS, assert_agrees
from capture.language_samples import SAMPLES, state_starts_as_none

import hybridize as hz


@pytest.mark.parametrize("function", SAMPLES, ids=lambda function: function.__name__)
def test_equals_python(function, evaluated):
    assert_agrees(function)


def test_print_happens_on_every_call(capsys):
    def talk(x):
        for index, item in enumerate(x):
            if item > 0:
                print("item", index, item, [len(x), "a"], f"{item:.2f}", sep="|")
        print("{done}", [int(item) for item in x])

    static = hz.to_static(talk)
    for values in VECTORS:
        talk(hz.tensor(values))
        expected = capsys.readouterr().out
        static(hz.tensor(values))
        assert capsys.readouterr().out == expected


def count_nodes(function):
    static = hz.to_static(function)
    static(hz.ones(3))
    return sum(1 for _ in static.entries[0].runner.graph.walk())


def test_a_long_loop_makes_no_larger_graph_than_a_short_one(evaluated):
    def repeated(steps):
        def function(x):
            for _ in range(steps):
                x = hz.tanh(x)
            return x

        return function

    assert count_nodes(repeated(1000)) == count_nodes(repeated(10))


def test_a_state_that_starts_as_none_costs_no_branch_in_the_loop(evaluated):
    graph = assert_agrees(state_starts_as_none).entries[0].runner.graph
    (loop,) = (node for node in graph.walk() if node.op.name == "while")
    assert not any(node.regions for node in loop.regions[0].walk())


def test_nested_loops_are_not_traced_exponentially_often(evaluated, monkeypatch):
    from hybridize._capture.merging import carrying

    def nest(x, depth, total):
        if not depth:
            return total + 1
        for _ in range(len(x) - 2):
            total = nest(x, depth - 1, total)
        return total

    trips, trace_trip = [], carrying.Loop._trace_trip
    monkeypatch.setattr(carrying.Loop, "_trace_trip", lambda s: trips.append(s) or trace_trip(s))
    assert hz.to_static(lambda x: nest(x, 8, 0))(hz.ones(4)) == 2**8
    assert len(trips) < 8 * 8
