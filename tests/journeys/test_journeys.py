"""Each model goes from imperative training to a file that another runtime can run."""

import copy
import inspect
import types

import numpy as np
import pytest
from journeys import models
from serve.harness import Server, request

import hybridize as hz


def detector_data(rng, size):
    corners = rng.uniform(0, 6, (size, 2))
    boxes = np.concatenate([corners, corners + 7], 1).astype("float32")
    batch = rng.random((size, 3, 16, 16), "float32"), boxes, rng.integers(0, 2, size)
    return batch, (rng.random((3, 4 * size + 8, 20), "float32"), 1.0 if size == 1 else 0.1)


def gpt_data(rng, size):
    return (rng.integers(1, 11, (size, size + 3)),), (rng.integers(1, 11, (size, size)), 6, 1, 0.8)


def tagger_data(rng, size):
    words = rng.integers(1, 13, (size, size + 2))
    words[0, -1] = 0
    return (words, words % 4), (rng.integers(1, 13, 2 * size - 1),)


JOURNEYS = {
    "Detector": ("detect", detector_data),
    "GPT": ("generate", gpt_data),
    "Tagger": ("decode", tagger_data),
}
SIZES = (3, 2, 1)


@pytest.fixture(params=JOURNEYS)
def journey(request):
    hz.manual_seed(0)
    rng = np.random.default_rng(0)
    method, make = JOURNEYS[request.param]
    batches, queries = zip(*(make(rng, size) for size in SIZES), strict=True)
    model = getattr(models, request.param)()
    return types.SimpleNamespace(
        model=model, predict=getattr(model, method), batches=batches, queries=queries
    )


def tensors(values, convert=hz.tensor):
    return [convert(v) if isinstance(v, np.ndarray) else v for v in values]


def leaves(result):
    if isinstance(result, dict):
        return list(result.values())
    return list(result) if isinstance(result, tuple | list) else [result]


def assert_same(actual, expected):
    for mine, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert np.shape(mine) == tuple(theirs.shape)
        np.testing.assert_allclose(mine, theirs.detach().numpy(), rtol=1e-4, atol=1e-5)


def train(model, batches, wrap=lambda step: step):
    optimizer = hz.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

    @wrap
    def step(*batch):
        optimizer.zero_grad(set_to_none=True)
        loss = model.loss(*batch)
        loss.backward()
        hz.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.item()

    hz.manual_seed(1)
    return [step(*tensors(batch)) for batch in batches]


def test_training_lowers_the_loss(journey):
    losses = train(journey.model, journey.batches[:1] * 12)
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("how", ["hybridized", "whole step"])
def test_compiled_training_equals_imperative(journey, how):
    model, twin = journey.model, copy.deepcopy(journey.model)
    expected = train(twin, journey.batches)
    if how == "hybridized":
        losses = train(model.hybridize(), journey.batches)
    else:
        losses = train(model, journey.batches, hz.to_static)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)
    assert_same(model.state_dict(), twin.state_dict())


def test_the_same_source_gives_the_same_result_in_pytorch(journey):
    torch = pytest.importorskip("torch")
    source = inspect.getsource(models).replace("import hybridize as", "import torch as")
    names = {}
    exec(source.replace("from hybridize", "from torch"), names)
    twin = names[type(journey.model).__name__]().eval()
    state = journey.model.eval().state_dict()
    twin.load_state_dict({key: torch.tensor(value.numpy()) for key, value in state.items()})
    for batch, query in zip(journey.batches, journey.queries, strict=True):
        assert_same(journey.model.loss(*tensors(batch)), twin.loss(*tensors(batch, torch.tensor)))
        expected = getattr(twin, journey.predict.__name__)(*tensors(query, torch.tensor))
        assert_same(journey.predict(*tensors(query)), expected)


def run_in_onnx_runtime(path, feeds):
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    return [session.run(None, feed) for feed in feeds]


def run_on_a_server(path, feeds):
    with Server(path) as server:
        replies = [server.send(f"/v2/models/{path.stem}/infer", request(**feed)) for feed in feeds]
    assert all(status == 200 for status, _ in replies), replies
    return [[np.reshape(o["data"], o["shape"]) for o in reply["outputs"]] for _, reply in replies]


def test_from_one_graph_to_a_server(journey, tmp_path):
    journey.model.eval()
    compiled = hz.to_static(journey.predict)
    expected = [journey.predict(*tensors(query)) for query in journey.queries]
    results = [[compiled(*tensors(query)) for query in journey.queries]]
    assert compiled.captures <= 2  # the second, once a number argument has changed
    report = hz.explain(compiled, *tensors(journey.queries[-1]))
    assert any(len(kernel.ops) > 1 for kernel in report.kernels)

    hz.save(compiled, tmp_path / "model.hz")
    hz.save(compiled, tmp_path / "model.onnx")
    loaded = hz.load(tmp_path / "model.hz")
    names = [spec.name for spec in loaded.inputs]
    feeds = [dict(zip(names, map(np.asarray, query), strict=True)) for query in journey.queries]
    results.append([loaded(*query) for query in journey.queries])
    results.append(run_in_onnx_runtime(tmp_path / "model.onnx", feeds))
    results.append(run_on_a_server(tmp_path / "model.hz", feeds))
    for answers in results:
        for answer, wanted in zip(answers, expected, strict=True):
            assert_same(answer, wanted)


def test_a_seed_gives_the_same_samples_in_a_graph():
    hz.manual_seed(0)
    model, prompt = models.GPT().eval(), hz.tensor([[1, 2], [3, 4]])
    samples = []
    for generate in (model.generate, hz.to_static(model.generate)):
        hz.manual_seed(3)
        samples.append([generate(prompt, 20, 5, 1.5).tolist() for _ in range(2)])
    assert samples[0] == samples[1]
    assert samples[0][0] != samples[0][1]
