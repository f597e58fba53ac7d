"""einops gives our tensors what it gives NumPy's arrays, and one graph serves every size."""

import subprocess
import sys

import numpy as np
import pytest

import hybridize as hz

einops = pytest.importorskip("einops")


def packed(x):
    joined, shapes = einops.pack([x, x[:, 0]], "b * d")
    return einops.unpack(joined * 2, shapes, "b * d")[0]


CASES = {
    "rearrange": lambda x: einops.rearrange(x, "b n (h d) -> (b h) n d", h=2),
    "list": lambda x: einops.rearrange([x, x * 2], "k b ... -> b k ..."),
    "reduce": lambda x: einops.reduce(x, "b n (d 2) -> b d", "max"),
    "mean": lambda x: einops.reduce(x, "b n d -> b () d", "mean"),
    "repeat": lambda x: einops.repeat(x, "b n d -> b k (n 2) d", k=x.shape[0]),
    "pack": packed,
}


@pytest.mark.parametrize("name", CASES)
def test_it_equals_numpy(name):
    static = hz.to_static(CASES[name])
    for shape in ((2, 3, 4), (3, 5, 6), (4, 2, 8)):
        x = np.random.default_rng(0).normal(size=shape)
        for run in (static, CASES[name]):
            np.testing.assert_allclose(run(hz.tensor(x)).numpy(), CASES[name](x), strict=True)
    assert static.captures == 1


def test_einsum():
    def squares(x):
        return einops.einsum(x, x, "row dim, row dim -> row")

    for run in (squares, hz.to_static(squares)):
        assert run(hz.tensor([[1, 2], [3, 4]])).tolist() == [5, 25]


def test_a_parameter_gets_its_gradient():
    weight = hz.nn.Parameter(hz.ones(2))
    static = hz.to_static(lambda x: (einops.repeat(weight, "d -> 3 d") * x).sum())
    static(hz.ones(1)).backward()
    assert weight.grad.tolist() == [3, 3]


@pytest.mark.parametrize(
    "imports", ["import einops, hybridize", "import hybridize; assert 'einops' not in sys.modules"]
)
def test_either_may_be_imported_first(imports):
    code = f"import sys; {imports}; import einops; einops.rearrange(hybridize.ones(2), 'a -> a 1')"
    subprocess.run([sys.executable, "-c", code], check=True)
