"""`autograd`, `utils.checkpoint` and `utils.data`, called as PyTorch's are."""

import importlib

import pytest
import torch
from numpy.testing import assert_allclose

import hybridize as hz


def module(library, path):
    return importlib.import_module(f"{library.__name__}.{path}")


def gradients(library):
    autograd = module(library, "autograd")

    def run(x, w):
        (slope,) = autograd.grad(x**3 * w, x, library.ones(2), create_graph=True)
        both = autograd.grad([slope.sum(), (x * w).sum()], [x, w], retain_graph=True)
        autograd.backward([x * w, slope.sum()], [x.detach(), None])
        return slope, *both, w.grad, autograd.Variable(slope) * 2

    return run


def checkpoints(library):
    utils = module(library, "utils.checkpoint")

    def run(x, w):
        y = utils.checkpoint(lambda a, by: (a * by).sin(), x, by=w, use_reentrant=False)
        steps = [library.sin, lambda a: a * w, library.tanh, library.exp, library.cos]
        utils.checkpoint_sequential(steps, 2, y, use_reentrant=False).sum().backward()
        return y, w.grad

    return run


@pytest.mark.parametrize("wrap", [lambda f: f, hz.to_static], ids=["imperative", "static"])
@pytest.mark.parametrize("program", [gradients, checkpoints])
def test_results_equal_pytorchs(program, wrap):
    def results(library, run):
        leaves = [library.tensor(v, requires_grad=True) for v in ([1.0, 2.0], [0.5, -3.0])]
        return [t.tolist() for t in run(*leaves)]

    assert_allclose(results(hz, wrap(program(hz))), results(torch, program(torch)), rtol=1e-5)


@pytest.mark.parametrize("path", ["", ".dataloader", ".dataset", ".sampler", ".distributed"])
def test_data_names_are_where_pytorch_has_them(path):
    ours, theirs = (module(library, "utils.data" + path) for library in (hz, torch))
    for name in ours.__all__:
        assert getattr(ours, name).__name__.split(".")[-1] == name
        assert hasattr(theirs, name)
