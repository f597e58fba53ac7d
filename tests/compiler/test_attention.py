import numpy as np
import pytest
import torch
from native import assert_same, compiled, normal

import hybridize as hz
from hybridize._compiler.fused_attention import FusedAttention, FusedAttentionGrad
from hybridize._ir import Symbol, TensorType
from hybridize._ops import dispatch
from hybridize._ops.attention import Attention, AttentionGrad
from hybridize._ops.movement import Concat
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._runtime.executable import Executable
from hybridize.nn import functional as F

LENGTHS = [(1, 1), (1, 200), (3, 65), (4, 7), (37, 37), (70, 411), (5, 0), (0, 5)]


def operands(queries, keys, depths, groups=1):
    q = normal(2, 2 * groups, queries, depths[0], seed=1)
    return [q, normal(2, 2, keys, depths[0], seed=2), normal(2, 2, keys, depths[1], seed=3)]


def window(queries, keys):
    """A band that hides keys at both ends, and all of them from the first query."""
    gap = np.arange(keys) - np.arange(queries)[:, None] * max(keys // max(queries, 1), 1)
    mask = np.where(abs(gap) < 40, normal(queries, keys), -np.inf).astype(np.float32)
    mask[:1] = -np.inf
    return mask


def with_free_lengths(function, arrays):
    """The first three operands keep their last sizes, and a fourth is a mask."""
    batch, queries, keys = Symbol(), Symbol(), Symbol()
    rows = zip(arrays, (queries, keys, keys), strict=False)
    types = [TensorType(a.dtype, (batch, a.shape[1], n, a.shape[3])) for a, n in rows]
    types += [TensorType(a.dtype, (queries, keys)) for a in arrays[3:]]
    return Executable(trace_function(function, types))


def both_ways(op):
    def function(q, k, v, *mask):
        scale = hz.full((), 0.3)
        y = dispatch.apply(op, q, k, v, scale, *mask)
        grad = AttentionGrad(**op.attributes())
        return [y, *dispatch.apply_all(grad, [q, k, v, scale, hz.cos(q[..., :1] + y), *mask])]

    return function


def ops_of(executable):
    return [type(node.op) for node in executable.plan.main.schedule.graph.walk()]


@pytest.mark.usefixtures("every_cpu")
@pytest.mark.parametrize(
    ("op", "depths", "masked"),
    [
        (Attention(causal=True, groups=3), (64, 64), False),
        (Attention(), (5, 19), True),
        (Attention(causal=True, replaces=True, zeroes_blind=False), (16, 3), True),
    ],
)
def test_kernels_equal_the_definition(op, depths, masked):
    cases = [operands(*n, depths, op.groups) + [window(*n)] * masked for n in LENGTHS]
    for poisoned, poison in enumerate((np.nan, np.inf, np.inf)):
        cases.append([x.copy() for x in cases[4]])
        cases[-1][poisoned][0, 0, -2, 1] = poison  # hidden from most queries, but not harmless
    executable = with_free_lengths(both_ways(op), cases[0])
    assert {FusedAttention, FusedAttentionGrad} <= set(ops_of(executable))
    for arrays in cases:
        assert_same(executable(arrays), evaluate_graph(executable.graph, arrays))


def test_every_size_may_be_free_and_broadcast():
    def function(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k.mT, v, mask, enable_gqa=True)

    executable = None
    for queries, keys, shape in [
        (9, 21, (2, 1, 1, 21)),
        (1, 40, (1, 4, 1, 1)),
        (1, 3, (1, 1, 5, 3)),
    ]:
        q, k, v = operands(queries, keys, (7, 33), 2)
        arrays = [q, k.swapaxes(2, 3).copy(), v, normal(*shape)]
        executable = executable or compiled(function, arrays)
        assert_same(executable(arrays), evaluate_graph(executable.graph, arrays))
    assert FusedAttention in ops_of(executable)


@pytest.mark.parametrize("static", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("causal", [False, True])
def test_values_and_gradients_are_pytorchs(static, dtype, causal):
    arrays = [
        x.astype(dtype) for x in operands(19, 23, (8, 12), 2) + [normal(19, 23)] * (not causal)
    ]

    def run(attend, tensors):
        y = attend(*tensors, is_causal=causal, enable_gqa=True)
        (y * y).sum().backward()
        return [y.detach().numpy(), *(x.grad.numpy() for x in tensors)]

    attend = F.scaled_dot_product_attention
    ours = hz.to_static(lambda *x, **options: attend(*x, **options)) if static else attend
    expected = run(
        torch.nn.functional.scaled_dot_product_attention,
        [torch.tensor(x, requires_grad=True) for x in arrays],
    )
    assert_same(
        run(ours, [hz.tensor(x, dtype=x.dtype, requires_grad=True) for x in arrays]), expected
    )


SPELLINGS = {
    "plain": lambda s, mask: s,
    "added": lambda s, mask: mask + s / 8**0.5,
    "filled": lambda s, mask: (0.3 * s).masked_fill(mask == -np.inf, -np.inf),
    "finite": lambda s, mask: hz.where(mask > -np.inf, s * 0.3, -1e4),
    "by heads": lambda s, mask: s / (hz.arange(s.shape[1]) + 2.0)[:, None, None] + mask,
    "two terms": lambda s, mask: s + hz.arange(s.shape[-1]) / 50 + mask,
    "in windows": lambda s, mask: ((s + mask)[None] + hz.arange(s.shape[-1]) / 50).reshape(s.shape),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_attention_that_is_spelt_out_becomes_the_kernel(name):
    def function(q, k, v, mask):
        k, v = (hz.repeat(x, 2, axis=1) for x in (k, v))
        return hz.softmax(SPELLINGS[name](q @ k.mT, mask), -1) @ v

    cases = [[*operands(*n, (8, 8), 2), window(*n)] for n in LENGTHS]
    executable = with_free_lengths(function, cases[0])
    (fused,) = [
        n.op for n in executable.plan.main.schedule.graph.walk() if type(n.op) is FusedAttention
    ]
    assert fused.inner.groups == 2
    for arrays in cases:
        assert_same(executable(arrays), evaluate_graph(executable.graph, arrays))


def test_weights_that_are_also_returned_stay_in_memory():
    def function(q, k, v):
        weights = hz.softmax(q @ k.mT, -1)
        return weights @ v, weights

    executable = with_free_lengths(function, operands(3, 4, (8, 8)))
    assert any("second user" in d.reason for d in executable.plan.declined)
    assert FusedAttention not in ops_of(executable)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_a_cache_grows_in_place_along_any_axis(axis):
    def decode(x, n):
        cache, total = x, x.sum()
        for step in range(n):
            x = hz.tanh(x + total * 0.01)
            if step % 3:
                cache = hz.cat([cache, x], axis)
            if step == 7:
                cache = cache.narrow(axis, 0, cache.shape[axis] - 1)
            total = (cache * hz.arange(cache.shape[1])[:, None, None]).mean()
        return cache, total

    static, x = hz.to_static(decode), hz.tensor(normal(2, 3, 2, 5))
    for n in (0, 1, 12):
        got, expected = static(x, hz.tensor(n)), decode(x, n)
        assert_same([y.numpy() for y in got], [y.numpy() for y in expected])
    plan = static.entries[0].runner.executable.plan
    joins = [k for k in plan.main.schedule.kernels() if isinstance(k.roots[0].op, Concat)]
    assert joins and all(kernel.base is not None for kernel in joins)


def _one_cache_for_all_layers(x, steps):
    cache = hz.zeros(2, 2, 2, 9, 8)
    for t in range(steps):
        for layer in range(2):
            cache[layer, 0, :, t], cache[layer, 1, :, t] = x[:2, 0], x[2:4, 0]
            seen = cache[layer, 0, :, : t + 1], cache[layer, 1, :, : t + 1]
            x = x + F.scaled_dot_product_attention(x, *seen, enable_gqa=True)
    return x


def _repeated_before_the_transpose(x, steps):
    k = v = x[:2].permute(1, 0, 2)
    for _ in range(steps):
        k, v = hz.cat([k, x[:2].permute(1, 0, 2)]), hz.cat([v, x[2:4].permute(1, 0, 2)])
        keys, values = (cache.repeat_interleave(3, dim=1).permute(1, 0, 2) for cache in (k, v))
        x = x + F.softmax(x @ keys.mT / 3, -1) @ values
    return x


@pytest.mark.parametrize("decode", [_one_cache_for_all_layers, _repeated_before_the_transpose])
def test_a_step_does_not_copy_its_cache(decode):
    x, steps = hz.tensor(normal(6, 1, 8)), hz.tensor(5)
    static = hz.to_static(lambda x, steps: decode(x.reshape(6, 1, 8), steps))
    assert_same([static(x, steps).numpy()], [decode(x, steps).numpy()])
    report = hz.explain(static, x, steps)
    ops = {op for kernel in report.kernels if kernel.within for op in kernel.ops}
    assert "attention in" in str(report)
    assert ops.isdisjoint({"index", "repeat", "pack", "copy"})


@pytest.mark.parametrize(
    "change", [lambda x: hz.cat([x, x[:1]]), lambda x: x[::2] * 2, lambda x: hz.tile(x, (2, 2))]
)
def test_a_cache_may_later_vary_along_other_axes(change):
    def function(x, steps):
        a = b = x
        for _ in range(steps):
            a, b = hz.cat([a, a[:, :1]], 1), change(b)
        for _ in range(steps):
            a = change(a)
        return a, b

    x, steps = hz.tensor(normal(5, 3)), hz.tensor(2)
    got, expected = hz.to_static(function)(x, steps), function(x, steps)
    assert_same([y.numpy() for y in got], [y.numpy() for y in expected])


def test_keys_that_a_batch_shares_are_packed_once():
    attend = hz.to_static(lambda q, k: F.scaled_dot_product_attention(q, k, k))
    for keys in (normal(512, 16), normal(1, 512, 16)):
        q, k = hz.tensor(normal(64, 5, 16)), hz.tensor(keys)
        assert_same([attend(q, k).numpy()], [F.scaled_dot_product_attention(q, k, k).numpy()])
        assert hz.explain(attend, q, k).scratch_bytes < len(q) * keys.nbytes
