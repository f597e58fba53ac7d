"""Products of bytes that a graph spells in floats, as quantised files do."""

import dataclasses

import numpy as np
import pytest
from native import check

import hybridize as hz
from hybridize._cpu import target
from hybridize._cpu.kernels import dots, tiles
from hybridize._ops import dispatch
from hybridize._ops.convolution import Conv2d


def codes(dtype, *shape):
    limits, random = np.iinfo(dtype), np.random.default_rng(sum(shape))
    x = random.integers(limits.min, limits.max + 1, shape).astype(dtype)
    x[..., :1], x[:1] = limits.max, limits.min
    return x


def centred_product(a, a_zero, b, b_zero):
    a, a_zero, b, b_zero = (x.astype(hz.float64) for x in (a, a_zero, b, b_zero))
    return ((a - a_zero) @ (b - b_zero)).astype(hz.int32)


def assert_exact(left, right, depth, remark):
    a, b = codes(left, 2, 13, depth), codes(right, depth, 37)
    arrays = a, a[..., 1:2], b, b[1].copy()
    want = (a.astype(int) - arrays[1]) @ (b.astype(int) - arrays[3])
    function = hz.to_static(lambda a: centred_product(a, a[..., 1, None], *weights))
    weights, inputs = [hz.tensor(x) for x in arrays[2:]], [hz.tensor(a)]
    np.testing.assert_array_equal(function(*inputs), want)
    assert (remark in str(hz.explain(function, *inputs))) == (depth % 2 == 0)


@pytest.mark.usefixtures("every_cpu")
@pytest.mark.parametrize(
    ("left", "right", "depth"), [("uint8", "int8", 1030), ("int8", "uint8", 2), ("int8", "int8", 7)]
)
def test_products_are_exact(left, right, depth):
    assert_exact(left, right, depth, "in int16")


def quads_without_the_instruction(total, unsigned, signed):
    for shift in (24, 16, 8, 0):
        total = total + (unsigned >> 24 - shift & 255) * (signed << shift >> 24)
    return total


@pytest.mark.parametrize(("left", "right"), [("uint8", "int8"), ("int8", "uint8")])
def test_a_dot_product_of_bytes_gets_the_zero_points_taken_out(left, right, monkeypatch):
    if not target.host_target().dot_feature:
        imagined = dataclasses.replace(target.host_target(), dot_feature="emulated")
        monkeypatch.setattr(target, "_host", lambda name: imagined)
        monkeypatch.setattr(tiles.Tile, "extended_target", property(lambda tile: tile.target))
        monkeypatch.setattr(dots, "add_byte_quads", quads_without_the_instruction)
    assert_exact(left, right, 68, "in uint8")


@pytest.mark.parametrize(
    ("op", "filters"),
    [
        (Conv2d((2, 1), (1, 0, 1, 2)), (19, 4, 3, 3)),
        (Conv2d((2, 2)), (5, 4, 1, 1)),
        (Conv2d(padding=(1,) * 4, groups=2), (6, 2, 3, 3)),
    ],
)
def test_convolutions(op, filters):
    def function(x, weight):
        image = x.astype(hz.float32) - 131
        return dispatch.apply(op, image, weight.astype(hz.float32)).astype(hz.int32)

    x, weight = codes("uint8", 2, 4, 9, 7), codes("int8", *filters)
    check(function, (x, weight), fixed=(1,))
    fixed = hz.tensor(weight)
    assert "in int16" in str(hz.explain(lambda x: function(x, fixed), hz.tensor(x)))
