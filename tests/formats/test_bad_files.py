"""Damaged and edited `.hz` files give a result or a clear error, and nothing else."""

import copy
import io
import json
import random
import zipfile
from pathlib import Path

import numpy as np
import pytest
from formats.graph_cases import CASES, model_of

import hybridize as hz
from hybridize._formats.hz.archive import read_archive, write_archive, write_members
from hybridize._ops.replay import evaluate_graph

SAMPLE = Path(__file__).with_name("data") / "version1.hz"
TOKENS = np.array([1, 4, 0])


def members():
    with zipfile.ZipFile(SAMPLE) as archive:
        return {name: archive.read(name) for name in archive.namelist() if "checksums" not in name}


def document():
    return json.loads(members()["graph.json"])


def written(path, graph=None, **changed):
    """A file with right checksums, as one who edits it with care would leave it."""
    text = graph if isinstance(graph, bytes) else json.dumps(graph or document()).encode()
    with open(path, "wb") as file:
        write_members(members() | {"graph.json": text} | changed, file)
    return path


def nodes(block):
    for node in block["nodes"]:
        yield node
        for region in node.get("regions", ()):
            yield from nodes(region)


def first(graph, op, entry="tag"):
    return next(node for node in nodes(graph["entries"][entry]["inference"]) if node["op"] == op)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad.hz"


@pytest.mark.parametrize("name", [name for name in CASES if "int" not in name])
def test_every_op_survives_the_format(name):
    function, inputs, fixed = CASES[name]
    model, file = model_of(function, inputs[0], fixed), io.BytesIO()
    write_archive(model, file)
    graphs = [m.entries["forward"].inference.graph for m in (model, read_archive(file, "memory"))]
    for wanted, found in zip(*(evaluate_graph(graph, inputs[-1]) for graph in graphs), strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def test_files_that_are_no_model(tmp_path):
    for name, data, cause in [
        ("empty.hz", b"", "empty"),
        ("text.hz", b"hello", "corrupt"),
        ("lfs.onnx", b"version https://git-lfs.github.com/spec/v1", "LFS"),
        ("other.json", b"\xef\xbb\xbf{}\r\n", "format is unknown"),
        ("deep.json", b"[" * 100_000, "nested"),
        ("w.safetensors", b"12345678{}", "load_weights"),
    ]:
        (tmp_path / name).write_bytes(data)
        with pytest.raises(hz.FormatError, match=f"{name}.*{cause}"):
            hz.load(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="missing.hz"):
        hz.load(tmp_path / "missing.hz")


def test_every_truncation_and_changed_byte_is_caught_or_harmless(path):
    data, rng = SAMPLE.read_bytes(), random.Random(0)
    for length in [*range(0, len(data), len(data) // 40), len(data) - 1]:
        path.write_bytes(data[:length])
        with pytest.raises(hz.FormatError, match="bad.hz"):
            hz.load(path)
    wanted = hz.load_weights(SAMPLE)
    # The headers at both ends are read before any checksum is.
    for at in [*range(40), *range(len(data) - 280, len(data)), *rng.sample(range(len(data)), 50)]:
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :])
        try:
            found = hz.load_weights(path)
        except hz.FormatError:
            continue
        assert all((found[key] == array).all() for key, array in wanted.items())


def test_an_edit_without_new_checksums_is_caught(path):
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'"add"', b'"subtract"'))
    with pytest.raises(hz.FormatError, match="graph.json does not match its checksum"):
        hz.load(path)


def test_a_newer_version_is_named_before_anything_else(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("graph.json", json.dumps({"format": "hybridize", "version": 3}))
    with pytest.raises(hz.FormatError, match="version 3.*newer.*Upgrade"):
        hz.load(path)


def test_a_byte_order_mark_and_windows_line_ends_are_read(path):
    text = "\ufeff" + json.dumps(document(), indent=1).replace("\n", "\r\n")
    found = hz.load(written(path, text.encode())).tag(TOKENS)
    assert found["tags"].tolist() == hz.load(SAMPLE).tag(TOKENS)["tags"].tolist()


def test_declared_sizes_are_checked_before_allocating(path):
    header = json.dumps({"w": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}})
    weights = len(header).to_bytes(8, "little") + header.encode()
    with pytest.raises(hz.FormatError, match="weights.safetensors of .*bad.hz"):
        hz.load(written(path, **{"weights.safetensors": weights}))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("graph.json", b"{}")
        archive.getinfo("graph.json").file_size = 2**40
    with pytest.raises(hz.FormatError, match="claim to unpack"):
        hz.load(path)


def nest(graph):
    branch = first(graph, "if")
    for _ in range(70):
        inner = {"parameters": [], "nodes": [dict(branch)], "results": []}
        branch["regions"] = [inner]


def double_sizes(graph):
    sizes = graph["entries"]["tag"]["inference"]["sizes"]
    sizes |= {"d0": {"kind": "symbol", "signed": True}, "d1": {"kind": "symbol", "signed": True}}
    for n in range(2, 60):
        sizes[f"d{n}"] = {"kind": "floordiv", "of": [f"d{n - 1}", f"d{n - 2}"]}


EDITS = {
    "there is no op": lambda g: first(g, "matmul").update(op="system"),
    "no attribute of take": lambda g: first(g, "take")["attributes"].update(mode="wrap"),
    "should be of type int": lambda g: first(g, "take")["attributes"].update(axis=0.0),
    "take needs the attributes": lambda g: first(g, "take")["attributes"].clear(),
    "out of range": lambda g: first(g, "take")["attributes"].update(axis=5),
    "should have 2 items": lambda g: first(g, "conv2d", "classify")["attributes"].update(
        stride=[1]
    ),
    "positive": lambda g: first(g, "conv2d", "classify")["attributes"].update(stride=[0, 1]),
    "no exception": lambda g: first(g, "check")["attributes"].update(error="SystemExit"),
    "bad field": lambda g: first(g, "check")["attributes"].update(message="{0.__class__}"),
    "no earlier value": lambda g: first(g, "matmul").update(operands=[0, 10**6]),
    "cannot take": lambda g: first(g, "layer_norm")["operands"].pop(),
    "should have types": lambda g: first(g, "matmul")["results"][0].update(dtype="float64"),
    "regions": lambda g: first(g, "if")["regions"].pop(),
    "but the graph needs": lambda g: g["entries"]["tag"]["inference"]["state"].reverse(),
    "structure": lambda g: g["entries"]["tag"].update(results={"kind": "tensor"}),
    "64 deep": nest,
    "too long an expression": double_sizes,
}


@pytest.mark.parametrize("cause", EDITS)
def test_an_edited_graph_is_refused(path, cause):
    graph = document()
    EDITS[cause](graph)
    with pytest.raises(hz.FormatError, match=f"bad.hz.*{cause}"):
        hz.load(written(path, graph))


def test_a_graph_without_its_checks_still_raises(path):
    graph = document()
    body = graph["entries"]["tag"]["inference"]
    body["nodes"] = [node for node in body["nodes"] if not node["op"].startswith("check")]
    model = hz.load(written(path, graph))
    for tokens, error in [([1, 5], IndexError), ([1, -9], IndexError), ([-1], ZeroDivisionError)]:
        with pytest.raises(error) as caught:
            model.tag(tokens)
        assert isinstance(caught.value, hz.HybridizeError)
    with pytest.raises(hz.HybridizeError):
        model.tag(np.zeros(0, np.int64))


def places(value):
    """Every (container, key) in a document."""
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


ODD = [None, True, -1, 0, 1, 2, 7, 2**31, 2**63, 0.5, "", "s0", "s1", "int64", "max", [], [0], {}]


def mutated(graph, rng):
    graph = copy.deepcopy(graph)
    everywhere = list(places(graph))
    holder, key = rng.choice(everywhere)
    alike = [h[k] for h, k in everywhere if k == key and type(h[k]) is type(holder[key])]
    choice = rng.random()
    if choice < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice(alike if choice < 0.6 else ODD))
    return graph


def test_fuzzed_graphs_load_or_are_refused(path):
    graph, rng, refused = document(), random.Random(0), 0
    for _ in range(120):
        try:
            hz.load(written(path, mutated(graph, rng)))
        except hz.FormatError as error:
            refused += 1
            assert "bad.hz" in str(error)
    assert 30 < refused < 120
