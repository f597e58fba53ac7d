import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from hybridize._ir import Symbol, sizes

N, M, SIGNED = Symbol("n"), Symbol("m"), Symbol("i", signed=True)
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (sizes.smaller, min),
    (sizes.larger, max),
    (sizes.floor_div, operator.floordiv),
]
trees = st.recursive(
    st.sampled_from([N, M, SIGNED]) | st.integers(-4, 6),
    lambda inner: st.tuples(st.sampled_from(OPERATIONS), inner, inner),
    max_leaves=10,
)


def fold(tree, side, known):
    if not isinstance(tree, tuple):
        return known.get(tree, tree)
    return tree[0][side](fold(tree[1], side, known), fold(tree[2], side, known))


@settings(max_examples=600, derandomize=True, deadline=None)
@given(trees, st.integers(0, 9), st.integers(0, 9), st.integers(-9, 9))
def test_simplified_sizes_keep_their_value_and_bounds(tree, n, m, i):
    known = {N: n, M: m, SIGNED: i}
    try:
        expected = fold(tree, 1, known)
    except ZeroDivisionError:
        return
    size = fold(tree, 0, {})
    low, high = sizes.bounds(size)
    assert low <= sizes.substitute(size, known) == expected <= high


def test_equal_convolution_sizes_are_one_expression():
    assert (N + 2 - 3) // 2 + 1 == (N - 1) // 2 + 1
    assert ((N + 1) // 2 + 1) // 2 == (N + 3) // 4


def test_unknown_is_not_no():
    assert sizes.known_equal(N, M) is None
    assert sizes.known_equal(N + 1, 0) is False
    assert sizes.known_at_least(N * M, 0) is True
