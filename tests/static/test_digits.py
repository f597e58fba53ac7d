import runpy
from pathlib import Path

import numpy as np


def test_the_three_digits_examples_reach_the_same_losses():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "digits_three_ways.py"))
    want, *others = (
        example["train"](example[s], 2) for s in ("imperative", "hybridized", "program")
    )
    assert want[1] < want[0] / 2
    np.testing.assert_allclose(others, [want, want], rtol=1e-3)
