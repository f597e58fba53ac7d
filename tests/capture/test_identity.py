"""Arguments keep their identity, their class and their attributes."""

import dataclasses
import types

import numpy as np
import pytest
from capture.agreement import assert_same

import hybridize as hz
from hybridize import nn

pytestmark = pytest.mark.usefixtures("evaluated")
A, B, C = hz.ones(2), hz.ones(2) * 2, nn.Parameter(hz.ones(2))
ARRAY, LIST, PAIR = np.ones(2, np.float32), [1], (A, 1)


def assert_follows(function, calls):
    for order in (calls, calls[::-1]):
        static = hz.to_static(function)
        for args in [*order, *order]:
            assert_same(static(*args), function(*args))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a is b,
        lambda a, b: (a is A, b is not C, a is ARRAY, a is LIST, a is PAIR),
        lambda a, b: id(a) == id(b),
        lambda a, b: any(a is known for known in (A, C)),
    ],
)
@pytest.mark.filterwarnings("ignore:.*has been captured")
def test_identity_follows_each_call(function):
    values = [(A, A), (A, B), (B, A), (C, C), (B, C), (ARRAY, ARRAY), (ARRAY.copy(), ARRAY)]
    assert_follows(function, [*values, (LIST, LIST), ([1], LIST), (PAIR, PAIR), ((A, 1), PAIR)])


def test_tensors_as_keys():
    rates = {A: 2, C: 3}
    function = lambda a, b: (rates.get(a, 0), b in rates, len({a, b}))  # noqa: E731
    assert_follows(function, [(A, A), (A, B), (B, C), (B, B)])


def test_an_identity_test_costs_one_graph_for_each_answer():
    static = hz.to_static(lambda q, k: q * 2 if q is k else q + k)
    for _ in range(3):
        q = hz.ones(2)
        assert static(q, q).tolist() == [2, 2] and static(q, q * 5).tolist() == [6, 6]
    assert static.captures == 2


@pytest.mark.parametrize("spec", [None, [hz.InputSpec((2,)), hz.InputSpec((2,))]])
def test_gradients_of_aliased_arguments(spec):
    weight, p, q = (hz.tensor([1.0, i], requires_grad=True) for i in (2, 3, 4))

    def function(a, b):
        return hz.grad((a * b * weight).sum(), [a, weight])

    static = hz.to_static(function, spec)
    for args in [(p, q), (p, p), (weight, q), (q, p), (weight, weight), (p, weight), (p, q)]:
        assert_same(static(*args), function(*args))


def test_backward_through_a_tensor_that_is_passed_twice():
    static = hz.to_static(lambda a, b: (a * b).sum().backward())
    p, q = (hz.tensor([3.0], requires_grad=True) for _ in range(2))
    static(p, q)
    static(p, p)
    assert (p.grad.item(), q.grad.item()) == (9, 3)


def test_one_aliased_call_does_not_slow_the_later_ones():
    total = hz.zeros(())
    static = hz.to_static(lambda x: total.add_(x) * 1)
    static(total)
    for _ in range(4):
        static(hz.ones(()))
    assert (total.item(), static.captures) == (4, 2)


def test_a_write_that_is_taken_back_is_seen_through_an_alias():
    @dataclasses.dataclass
    class Cell:
        value: str

    def function(a, b):
        old, a.value = a.value, "new"
        seen = b.value
        a.value = old
        return seen

    one = Cell("old")
    assert_follows(function, [(one, Cell("old")), (one, one)])


def test_a_dict_that_is_an_argument_and_is_read_from_outside():
    table = {"k": 0}

    def function(given):
        given["k"] = 5
        return table["k"]

    static = hz.to_static(function)
    assert [static({"k": 0}), static(table)] == [0, 5]


class Image(hz.Tensor):
    gain = 2

    def bright(self):
        return self * self.gain

    def __len__(self):
        return self.gain + 1

    def __neg__(self):
        return self * self.gain

    def __add__(self, other):
        return super().__add__(other * self.gain)

    def __radd__(self, other):
        return self * self.gain - other

    def __getitem__(self, key):
        return super().__getitem__(key) * self.gain


def marked(tensor, **attributes):
    vars(tensor).update(attributes)
    return tensor


def test_class_and_attributes():
    def function(p):
        kinds = isinstance(p, nn.Parameter), isinstance(p, np.ndarray), type(p) is hz.Tensor
        return (
            kinds,
            getattr(p, "rate", 1),
            hasattr(p, "bright"),
            sorted(getattr(p, "__dict__", ())),
        )

    rated = [marked(nn.Parameter(A), rate=rate) for rate in (5, 6, 0.5)]
    assert_follows(function, [(x,) for x in (A, C, *rated, Image(A))])
    assert_follows(lambda x: isinstance(x, np.ndarray), [(A,), (ARRAY,)])


def test_methods_and_operators_of_a_subclass():
    images = [(Image(B),), (marked(Image(B), gain=7),)]
    assert_follows(lambda x: x.bright(), images)
    assert_follows(lambda x: (-x, x + 1, 1 + x, A + x, x[0], len(x)), [*images, (B,)])


def test_an_attribute_of_an_argument_is_written():
    @hz.to_static
    def function(p):
        p.uses = getattr(p, "uses", 0) + 1

    p, q = nn.Parameter(A), nn.Parameter(A)
    for given in (p, q, p, p, p):
        function(given)
    assert (p.uses, q.uses) == (4, 1)


def test_an_attribute_that_only_some_dataclasses_have():
    @dataclasses.dataclass
    class Batch:
        x: object

    assert_follows(lambda b: getattr(b, "mask", 0), [(Batch(A),), (marked(Batch(A), mask=3),)])


@pytest.mark.parametrize("ask", [lambda t: isinstance(t, nn.Parameter), lambda t: t.rate])
def test_the_class_of_a_tensor_that_the_data_picks_is_refused(ask):
    static = hz.to_static(lambda x, p: ask(p if x.sum() > 0 else x))
    with pytest.raises(hz.CaptureError, match="Which tensor this is"):
        static(A, marked(nn.Parameter(A), rate=2))


def count(x, stats):
    stats["seen"][0] += 1
    if x.sum() > 0:
        stats["seen"] *= 2
    return stats["seen"].sum().item()


@pytest.mark.parametrize("disabled", ["0", "1"])
def test_a_write_to_a_numpy_argument_reaches_the_caller(disabled, monkeypatch):
    monkeypatch.setenv("HYBRIDIZE_DISABLE", disabled)
    static = hz.to_static(count)
    static(A, {"seen": hz.zeros(2, dtype="float64")})
    found, expected = np.arange(6.0), np.arange(6.0)
    for x, part in [(A, slice(None)), (-A, slice(1, 3)), (A, slice(None, None, -2))]:
        assert static(x, {"seen": found[part]}) == count(x, {"seen": expected[part]})
        assert found.tolist() == expected.tolist()


class Increment(nn.Module):
    def forward(self, x):
        x += 1
        return x


@pytest.mark.parametrize("function", [Increment(), lambda x: hz.as_tensor(x).add_(1)])
def test_a_tensor_made_from_an_array_is_a_copy(function):
    static = hz.to_static(function)
    for make in (hz.zeros, np.zeros, hz.zeros):
        found, expected = make(2, dtype="float32"), make(2, dtype="float32")
        assert_same(static(found), function(expected))
        assert found.tolist() == expected.tolist()


def add_to_first(a, b):
    a += 1
    return b * 1


def read_an_earlier_row(a, b):
    row = a[0]
    a[0, 0] = 5
    return row


def add_to_rows(a, b):
    for row in a:
        row += 1


def add_to_reshaped(a, b):
    flat = a.reshape(-1)
    flat += 1


@pytest.mark.filterwarnings("ignore::hybridize.HabitWarning")
@pytest.mark.parametrize(
    ("function", "arguments", "reason"),
    [
        (add_to_first, lambda a: (a, a[::-1]), "shares its memory"),
        (add_to_first, lambda a: (np.broadcast_to(a, a.shape), a.copy()), "read-only"),
        (read_an_earlier_row, lambda a: (a, a.copy()), "view of the NumPy array a"),
        (lambda a, b: a.sort(), lambda a: (a, a.copy()), "sort"),
        (add_to_rows, lambda a: (a, a.copy()), "view of the NumPy array a"),
        (add_to_reshaped, lambda a: (a, a.copy()), "view of the NumPy array a"),
    ],
)
def test_writes_that_cannot_reach_an_array_are_refused(function, arguments, reason):
    static, array = hz.to_static(function), np.zeros((2, 2))
    if function is add_to_first:
        static(array.copy(), array.copy())
    with pytest.raises(hz.CaptureError, match=reason):
        static(*arguments(array))
    assert not array.any()


def test_item_assignment_to_a_view_raises_as_in_python():
    def function(x):
        x[0] = 5

    static, table, whole = hz.to_static(function), hz.zeros((2, 2)), hz.zeros(2)
    for call in (function, static):
        call(whole)
        with pytest.raises(hz.HybridizeError, match="sliced or reshaped"):
            call(table[0])
    assert whole.tolist() == [5, 0]
    orphan = hz.zeros((2, 2))[0]
    static(orphan)
    assert orphan.tolist() == [5, 0]


def test_a_write_to_data_reaches_its_owner():
    static, p = hz.to_static(lambda x: x.add_(1)), nn.Parameter(hz.zeros(2))
    for _ in range(2):
        static(p.data)
    assert p.tolist() == [2, 2]


def test_rows_and_elements_of_an_array_are_read_and_written():
    def function(a, b):
        for i, row in enumerate(a):
            a[i] = row * 2
            a[i] += 1
        first = b[0]
        b.fill(3)
        first += 1
        return float(first)

    found, expected = ((np.arange(6.0).reshape(3, 2), np.ones(2)) for _ in range(2))
    assert hz.to_static(function)(*found) == function(*expected)
    assert [a.tolist() for a in found] == [a.tolist() for a in expected]


def test_an_argument_that_was_computed_from_another_is_noticed():
    static = hz.to_static(lambda a, b: hz.grad((a * b).sum(), a))
    p, q = (hz.tensor([3.0], requires_grad=True) for _ in range(2))
    assert static(p, q).item() == static(p, q * 1).item() == 3
    with pytest.raises(hz.HybridizeError, match="computed outside"):
        static(p, p * 2)


@pytest.mark.parametrize("changes_argument", [False, True])
def test_an_argument_that_is_a_changed_grad_is_refused(changes_argument):
    p = hz.tensor([3.0], requires_grad=True)
    p.grad = hz.ones(1)

    @hz.to_static
    def function(g):
        (g if changes_argument else p.grad).mul_(2)
        return g + p.grad

    assert function(hz.ones(1)).item() == 3
    with pytest.raises(hz.CaptureError, match="one way only"):
        function(p.grad)


def test_an_attribute_of_a_tuple():
    class Pair(tuple):
        pass

    assert_follows(lambda t: getattr(t, "k", 1), [(Pair([A]),), (marked(Pair([A]), k=3),)])


def test_a_gradient_for_a_numpy_argument():
    def function(x):
        x = hz.asarray(x)
        x.requires_grad = True
        (x * x).sum().backward()
        return x.grad

    static = hz.to_static(function)
    assert [static(np.full(2, n, np.float32)).tolist() for n in (1, 2)] == [[2, 2], [4, 4]]


def test_an_attribute_that_a_branch_leaves_alone_is_still_the_same_tensor():
    best, new = hz.zeros(2), hz.ones(2)
    box = types.SimpleNamespace(best=best)

    @hz.to_static
    def offer(x):
        if x.sum() > 1:
            box.best = x
        return box.best * 2

    assert offer(new / 4).tolist() == [0, 0] and box.best is best
    assert offer(new).tolist() == [2, 2] and box.best is new
    assert offer(new / 4).tolist() == [2, 2] and box.best is new


@pytest.mark.parametrize("threshold", [0, 2, 9])
def test_an_attribute_that_a_loop_leaves_alone_is_still_the_same_tensor(threshold):
    def run(wrap, rows):
        first = hz.zeros(2)
        box = types.SimpleNamespace(best=first)

        def offer(x):
            for row in x:
                if row.sum() > threshold:
                    box.best = box.best + row
            return box.best * 2

        return wrap(offer)(hz.ones(rows, 2)).tolist(), box.best.tolist(), box.best is first

    for rows in (0, 3):
        assert run(hz.to_static, rows) == run(lambda function: function, rows)
