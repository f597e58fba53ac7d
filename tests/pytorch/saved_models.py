"""Runs the files that `architectures.py --save FOLDER` has written, with PyTorch out of reach."""

import sys
from pathlib import Path

import numpy as np

sys.modules["torch"] = None

import hybridize as hz  # noqa: E402
from hybridize._trees import leaves  # noqa: E402


def check(path):
    model = hz.load(path)
    recorded = np.load(path.with_suffix(".npz"))
    for size in "12":
        given = {key[2:]: recorded[key] for key in recorded if key.startswith(f"{size} ")}
        found, expected = next(leaves(model(**given), hz.Tensor)), recorded[size]
        np.testing.assert_allclose(found.numpy(), expected, 1e-4, 1e-4 * np.abs(expected).max())


if __name__ == "__main__":
    failures = 0
    for path in sorted(Path(sys.argv[1]).glob("*.hz")):
        try:
            check(path)
            print(f"{path.stem}: equal", flush=True)
        except Exception as error:
            failures += 1
            print(f"{path.stem}: {type(error).__name__}: {str(error)[:600]}", flush=True)
    sys.exit(bool(failures))
