"""A loaded model as a module."""

import copy
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from formats.sample_models import IMAGES, TOKENS, Tagger, assert_close, convnet, images

import hybridize as hz
from hybridize import nn
from hybridize._formats.making.from_function import build_model
from hybridize._formats.model import Port
from hybridize._formats.running.module import LoadedModel
from hybridize._ops import scalar

DATA = Path(__file__).with_name("data")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "net.hz"
    hz.save(convnet(), path, IMAGES)
    return path


def train_once(net):
    hz.manual_seed(1)
    optimizer = hz.optim.SGD(net.train().parameters(), lr=0.1)
    optimizer.zero_grad()
    (net(hz.tensor(images())) ** 2).sum().backward()
    optimizer.step()
    return net.eval()


def test_fine_tuning_matches_the_original_and_saves_again(path, tmp_path):
    original, loaded = train_once(convnet()), hz.load(path)
    assert not loaded.training
    hz.save(train_once(loaded), tmp_path / "again.hz")
    again = hz.load(tmp_path / "again.hz")
    assert list(again.state_dict()) == list(original.state_dict())
    found = train_once(again).state_dict()
    for key, wanted in train_once(original).state_dict().items():
        assert_close(found[key], wanted)


def test_gradients_flow_in_inference_mode(path):
    original, loaded = convnet().eval(), hz.load(path)
    for net in (original, loaded):
        net(hz.tensor(images())).sum().backward()
    for mine, theirs in zip(loaded.parameters(), original.parameters(), strict=True):
        assert_close(mine.grad, theirs.grad)


def test_it_is_captured_inside_another_module(path, tmp_path):
    outer = nn.Sequential(hz.load(path), nn.Tanh()).eval()
    wanted = outer(hz.tensor(images()))
    assert_close(outer.hybridize()(hz.tensor(images())), wanted)
    hz.save(outer, tmp_path / "outer.hz")
    again = hz.load(tmp_path / "outer.hz")
    assert_close(again(images()), wanted)
    assert "0.1.running_mean" in again.state_dict()
    again.train()(images())
    assert again.state_dict()["0.1.num_batches_tracked"].item() == 1


def test_replaced_weights_are_seen_and_replaced_layers_refused(path):
    loaded = hz.load(path)
    before, last = loaded(images()), loaded.get_submodule("7")
    last.bias = nn.Parameter(last.bias + 1)
    assert_close(loaded(images()), before + 1)
    loaded.add_module("7", nn.Linear(4, 3))
    with pytest.raises(hz.HybridizeError, match="'7' of a loaded model was replaced"):
        loaded(images())


def test_one_layer_in_another_mode_is_refused(path):
    loaded = hz.load(path).train()
    loaded.get_submodule("1").eval()
    with pytest.raises(hz.HybridizeError, match="one mode"):
        loaded(images())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_has_weights_of_its_own(path, duplicate):
    loaded = hz.load(path)
    twin, before = duplicate(loaded), loaded(images())
    loaded.load_state_dict({key: value * 0 for key, value in loaded.state_dict().items()})
    assert_close(twin(images()), before)
    assert not loaded(images()).numpy().any()


def test_threads_make_the_first_call_together(path):
    loaded, wanted = hz.load(path), convnet().eval()(hz.tensor(images()))
    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(loaded, [images()] * 16):
            assert_close(found, wanted)


def test_inputs_are_converted_or_explained(path):
    loaded = hz.load(path)
    assert_close(loaded(np.asfortranarray(images().astype(">f8"))), loaded(images()))
    with pytest.raises(hz.ShapeError, match=r"'image'.*\(None, 2, None, None\).*batch axis"):
        loaded(images()[0])
    for args, kwargs in [((), {}), ((images(),) * 2, {}), ((), {"picture": images()})]:
        with pytest.raises(hz.HybridizeError, match="takes the inputs"):
            loaded(*args, **kwargs)


def test_integer_inputs_never_lose_their_values(tmp_path):
    hz.save(nn.Identity(), tmp_path / "m.hz", [hz.InputSpec((None,), "int8")])
    loaded = hz.load(tmp_path / "m.hz")
    assert loaded([1, -2]).tolist() == [1, -2]
    for bad in ([300], [0.5], np.array([255], np.uint8)):
        with pytest.raises(hz.HybridizeError, match="must be int8"):
            loaded(bad)


def test_a_spec_narrows_and_outputs_select(path, tmp_path):
    narrowed = hz.load(path, input_spec={"image": hz.InputSpec((4, None, 6, 6))})
    assert (narrowed.inputs[0].shape, narrowed.outputs[0].shape) == ((4, 2, 6, 6), (4, 3))
    hz.save(Tagger(), tmp_path / "tagger.hz", TOKENS)
    assert hz.load(tmp_path / "tagger.hz", outputs="state")([1, 2]).shape == (3,)
    with pytest.raises(hz.HybridizeError, match="'tags', 'state', 'calls'"):
        hz.load(tmp_path / "tagger.hz", outputs=["hidden"])


def test_params_replace_the_stored_weights(path, tmp_path):
    np.savez(tmp_path / "zero.npz", **{k: v * 0 for k, v in hz.load_weights(path).items()})
    assert not hz.load(path, tmp_path / "zero.npz")(images()).numpy().any()


def test_folders_prefixes_and_wrong_suffixes(path, tmp_path):
    shutil.copy(path, tmp_path / "模型 one.HZ")
    shutil.copy(path, tmp_path / "download.bin")
    (tmp_path / "config.json").write_text("{}")
    for name in (tmp_path, tmp_path / "模型 one", str(tmp_path / "download.bin")):
        assert hz.load(name).inputs == IMAGES
    shutil.copy(path, tmp_path / "two.hz")
    with pytest.raises(hz.FormatError, match="several models"):
        hz.load(tmp_path)


def test_a_file_without_ranks_is_built_when_called(tmp_path):
    weights = {"a": hz.tensor(2.0), "a.b": hz.tensor(1.0), "/c..d": hz.tensor(0.0)}

    def run(inputs, training):
        x = inputs["data"]
        return [x * weights["a"] + scalar.fixed(x.type.shape[-1], "A test") + training]

    model = build_model(run, [Port("data")], ["y"], weights, source="m", has_training_mode=True)
    loaded = LoadedModel(model)
    assert sorted(loaded.state_dict()) == sorted(weights) and loaded.inputs[0].shape is None
    with pytest.raises(hz.HybridizeError, match="input_spec"):
        hz.save(loaded, tmp_path / "m.hz")
    assert loaded(np.ones(1)).tolist() == [3] and loaded(np.ones((1, 2))).tolist() == [[4, 4]]
    hz.save(loaded, tmp_path / "m.hz")
    again = hz.load(tmp_path / "m.hz")
    assert again.inputs[0].shape == (None, 2)
    assert again.train()(np.ones((2, 2))).tolist() == [[5, 5]] * 2


def test_a_version_1_file_gives_its_recorded_outputs():
    loaded, recorded = hz.load(DATA / "version1.hz"), np.load(DATA / "version1.npz")
    assert_close(loaded.classify(recorded["images"]), recorded["scores"])
    result = loaded.tag(recorded["tokens"])
    assert result["tags"].tolist() == recorded["tags"].tolist()
    assert_close(result["state"], recorded["state"])
    assert (loaded.labels, loaded.assets) == (["a", "b", "c"], {"vocab.txt": b"x y z"})
    loaded.train().classify(recorded["images"])
    assert_close(loaded.state_dict()["classify.1.running_mean"], recorded["running_mean"])
