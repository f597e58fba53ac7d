import dataclasses

import numpy as np
import pytest
import torch
from native import assert_same, normal

import hybridize as hz
from hybridize import nn
from hybridize._compiler.options import Options
from hybridize._compiler.pipeline import make_plan
from hybridize._cpu import target
from hybridize._cpu.backend import CpuBackend
from hybridize._cpu.kernels import dots
from hybridize._ir import Symbol, TensorType
from hybridize._ops import dispatch
from hybridize._ops.narrow import BITS, Dequantize
from hybridize._ops.quantizing import quantize
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._runtime.executable import Executable
from hybridize.nn import functional as F


def widened(weight, format):
    return dispatch.evaluate(Dequantize(format, weight.shape), [quantize(weight, format)])[0]


def error(got, expected):
    return np.linalg.norm(got - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("format", ["bfloat16", "float16"])
def test_halves_are_rounded_as_pytorch_rounds(format):
    weight = (
        normal(70, 33, 2, 3)
        * np.float32(10.0) ** np.arange(-8, 3, dtype="f").repeat(3)[:, None, None]
    )
    expected = torch.tensor(weight).to(getattr(torch, format)).float().numpy()
    np.testing.assert_array_equal(widened(weight, format), expected)


@pytest.mark.parametrize(("format", "top"), [("int8", 127), ("int4", 7)])
def test_integers_are_closer_than_plain_rounding_by_groups(format, top):
    weight = normal(70, 96) * np.float32(10.0) ** np.arange(-35, 35, dtype="f")[:, None]
    weight[3] = 0
    groups = weight.reshape(-1, 32).astype(float)
    steps = np.abs(groups).max(1, keepdims=True) / top + 1e-300
    ours = (widened(weight, format).reshape(-1, 32) - groups) / steps
    assert np.std(ours) < np.std(np.rint(groups / steps) - groups / steps) * 1.02
    assert np.abs(ours).max() < 1.6


def layers(format):
    matrix, filters = normal(134, 75), normal(70, 40, 3, 2)

    def function(x, image, ids, matrix_, filters_):
        w = dispatch.apply(Dequantize(format, matrix.shape), matrix_)
        f = dispatch.apply(Dequantize(format, filters.shape), filters_)
        convolved = F.relu(F.conv2d(image, f, stride=(1, 2), padding=1))
        return [x @ w.T + 1, hz.tanh(x[:, ::-1] @ w[64:131].T), w[ids], convolved, w.sum(0)]

    stored = [quantize(matrix, format), quantize(filters, format)]
    shapes = [(Symbol(), 75), (Symbol(), 40, Symbol(), Symbol())]
    types = [TensorType(matrix.dtype, shape) for shape in shapes]
    types += [TensorType(np.dtype("int64"), (Symbol(),))]
    return trace_function(function, types + [TensorType(x.dtype, x.shape) for x in stored]), stored


def check_layers(format):
    graph, stored = layers(format)
    after = {}
    executable = Executable(graph, (3, 4), Options(after_pass=after.__setitem__))
    for rows in (0, 1, 2, 4, 5, 23):
        arrays = [normal(rows, 75), normal(1, 40, rows + 1, 3), np.arange(rows) * 6, *stored]
        got = executable(arrays)
        assert_same(got, evaluate_graph(after["hoist"], arrays), 2e-5)
        for ours, exact in zip(got, evaluate_graph(graph, arrays), strict=True):
            assert not ours.size or error(ours, exact) < (1e-5 if BITS[format] == 16 else 3e-2)
    arrays[0][3, 70], arrays[0][4, 0], arrays[0][5] = np.nan, np.inf, 0
    first = executable(arrays)[0]
    assert np.isnan(first[3]).all() and not np.isfinite(first[4]).any() and (first[5] == 1).all()


@pytest.mark.usefixtures("every_cpu")
@pytest.mark.parametrize("format", BITS)
def test_kernels_read_the_stored_form(format):
    check_layers(format)


@pytest.mark.parametrize("format", ["int8", "int4"])
def test_the_path_for_a_dot_product_of_bytes(format, monkeypatch):
    """With that one instruction spelt out, so that any CPU runs it."""

    def spelt_out(total, unsigned, signed):
        x, y = dots.retyped(unsigned, "i8"), dots.retyped(signed, "i8")
        terms = x.to("i32", "zext") * y.to("i32", "sext")
        for at in range(4):
            total += total.builder.shuffle(terms, terms, range(at, terms.lanes, 4))
        return total

    host = target.host_target()
    feature = "sse2" if host.is_x86 else "neon"
    monkeypatch.setattr(target, "_host", lambda _: dataclasses.replace(host, dot_feature=feature))
    monkeypatch.setattr(dots, "add_byte_quads", spelt_out)
    check_layers(format)


@pytest.mark.parametrize(
    ("name", "feature", "format", "instruction"),
    [
        ("avx512", "avx512vnni", "int8", "vpdpbusd"),
        ("avx2", "avxvnni", "int4", "vpdpbusd"),
        ("avx512", "", "int4", "vpmaddubsw"),
        ("avx512", "", "int8", "vpmaddwd"),
        ("neon", "", "float16", "fcvtl"),
    ],
)
def test_other_cpus_get_their_instructions(name, feature, format, instruction):
    weight = Dequantize(format, (64, 64))
    stored = quantize(normal(64, 64), format)
    types = [TensorType(np.dtype("f"), (1, 64)), TensorType(stored.dtype, stored.shape)]
    graph = trace_function(lambda x, w: x @ dispatch.apply(weight, w).T, types)
    backend = CpuBackend(dataclasses.replace(target.named_target(name), dot_feature=feature))
    codes = make_plan(graph, [1], Options(), backend).main.codes.values()
    assert any(instruction in code.assembly() for code in codes)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.inner = nn.Embedding(250, 128), nn.Linear(128, 128)
        self.scaled = nn.Parameter(hz.randn(128, 128) / 12)

    def forward(self, ids):
        x = F.dropout(self.inner(self.table(ids)), 0.5, self.training) @ (self.scaled * 2)
        return F.linear(x, self.table.weight)


@pytest.mark.parametrize(("format", "bound"), [("float16", 1e-3), ("int8", 2e-2), ("int4", 0.12)])
def test_functions_files_and_loading_give_the_same(format, bound, tmp_path):
    model, ids = Tied().eval(), hz.tensor([[3, 249, 17]])
    before = {name: x.numpy().copy() for name, x in model.state_dict().items()}
    got = hz.to_static(model, weights=format)(ids).numpy()
    assert 0 < error(got, model(ids).numpy()) < bound
    spec = [hz.InputSpec([None, None], "int64")]
    hz.save(model, tmp_path / "wide.hz", spec)
    hz.save(model, tmp_path / "narrow.hz", spec, weights=format)
    for loaded in hz.load(tmp_path / "narrow.hz"), hz.load(tmp_path / "wide.hz", weights=format):
        np.testing.assert_array_equal(loaded(ids).numpy(), got)
        sizes = {name: x.numpy().nbytes for name, x in loaded.state_dict().items()}
        assert sizes["inner.weight"] == 128 * 128 * (BITS[format] + 0.5 * (format != "float16")) / 8
        assert sizes["table.weight"] <= 256 * 128 * 2 and sizes["scaled"] == 128 * 128 * 4
    for name, x in model.state_dict().items():
        np.testing.assert_array_equal(x.numpy(), before[name])
    with pytest.raises(ValueError, match="already"):
        hz.load(tmp_path / "narrow.hz", weights="bfloat16")


def test_a_changed_weight_is_rounded_again_and_no_wide_copy_is_kept():
    layer, x = nn.Linear(128, 128, bias=False).eval().hybridize(weights="int8"), hz.randn(2, 128)
    first = layer(x).numpy()
    with hz.no_grad():
        layer.weight *= 2
    np.testing.assert_array_equal(layer(x).numpy(), 2 * first)
    assert not layer._static.entries[0].runner.executable.plan.prologue.schedule.graph.results


def test_bad_settings_and_weights_are_named(tmp_path):
    layer, x = nn.Linear(128, 128).eval(), hz.ones(1, 128)
    with pytest.raises(ValueError, match="one of 'bfloat16'.*not 'int3'"):
        hz.to_static(layer, weights="int3")
    with pytest.raises(ValueError, match="needs a .hz file"):
        hz.save(layer, tmp_path / "a.onnx", weights="int8")
    for value, format, advice in [(1e5, "float16", "Use 'bfloat16'"), (np.nan, "int8", "Mend")]:
        with hz.no_grad():
            layer.weight[5, 5] = value
        with pytest.raises(ValueError, match=advice):
            hz.to_static(layer, weights=format)(x)
