"""Pickles name private modules, so moving one must leave its old name working."""

import pickle
from pathlib import Path

import numpy as np


def test_the_first_releases_pickles_load():
    data = (Path(__file__).parent / "data" / "release1.pickle").read_bytes()
    x, expected, models, optimizer = pickle.loads(data)
    for model in models:
        np.testing.assert_allclose(model(x).numpy(), expected, rtol=1e-6)
    assert len(optimizer.state) == 2
