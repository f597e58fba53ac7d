import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from onnx_import.support import assert_close, op_names, runtime

import hybridize as hz


def test_minilm_matches_onnx_runtime_and_uses_our_composites():
    try:
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except LocalEntryNotFoundError:
        pytest.skip("The model is neither cached nor reachable.")
    names = op_names(path)
    assert [names.count(name) for name in ("layer_norm", "attention", "gelu")] == [13, 6, 6]
    ours, theirs = hz.load(path), runtime(path)
    for shape in [(1, 9), (3, 40)]:
        tokens, mask = np.random.default_rng(0).integers(0, 30000, shape), np.ones(shape, np.int64)
        mask[-1, shape[1] // 2 :] = 0
        assert_close(ours(tokens, mask, 1 - mask), theirs(tokens, mask, 1 - mask))
    with pytest.raises(hz.ShapeError, match="too long"):
        ours(*[np.zeros((1, 513), np.int64)] * 3)
