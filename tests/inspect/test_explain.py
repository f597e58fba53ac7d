import json
from collections import Counter

import pytest

import hybridize as hz
from hybridize import nn

F = nn.functional
RESNET50 = {
    ("conv2d", "batch_norm", "relu"): 33,
    ("conv2d", "batch_norm", "add", "relu"): 16,
    ("conv2d", "batch_norm"): 4,
}


def convolutions(report):
    return Counter(kernel.ops for kernel in report.kernels if "conv2d" in kernel.ops)


def test_resnet50_has_all_53_convolutions_fused():
    report = hz.explain(hz.models.resnet50().eval(), hz.zeros((1, 3, 224, 224)))
    assert convolutions(report) == RESNET50
    assert report.declined == []
    # torchvision gives 25,557,032 parameters and 4.09 billion multiply-adds.
    assert report.parameters == 25_557_032
    assert report.flops == pytest.approx(2 * 4.09e9, rel=0.01)
    assert "33 x conv2d + batch_norm + relu" in report.summary()
    assert len(report.summary().splitlines()) <= 24


@pytest.mark.parametrize("suffix, last", [(".hz", ("linear",)), (".onnx", ("matmul", "add"))])
def test_a_loaded_model_has_the_same_names(net, x, tmp_path, suffix, last):
    hz.save(net, tmp_path / f"net{suffix}", [hz.InputSpec((None, 8, 6, 6))])
    loaded = hz.load(tmp_path / f"net{suffix}")
    for report in (hz.explain(loaded, x), hz.explain(loaded)):
        assert convolutions(report) == {("conv2d", "batch_norm", "add", "relu"): 2}
        assert report.kernels[-1].ops == last


def test_a_kernel_names_its_modules_lines_and_code(net, x, line_of):
    copy, kernel, *_ = hz.explain(net, x).kernels
    assert (copy.ops, copy.module) == (("copy",), "0.conv")  # to channels-last
    forward = type(net[0]).forward
    first, second = line_of(forward, "the convolution"), line_of(forward, "the residual")
    assert [(op.name, op.module, op.location.line) for op in kernel.operations] == [
        ("conv2d", "0.conv", first),
        ("batch_norm", "0.norm", first),
        ("add", "0", second),
        ("relu", "0", second),
    ]
    assert kernel.flops == 2 * (2 * 8 * 6 * 6) * (8 * 3 * 3)
    assert "define" in kernel.llvm_ir and "ret" in kernel.assembly


@pytest.mark.parametrize("training", [False, True])
def test_the_report_lists_the_kernels_that_run(net, x, training):
    net.train(training).hybridize()
    report = hz.explain(net, x)
    with hz.profile() as ran:
        result = net(x)
        if training:
            result.sum().backward()
    assert bool(report.backward_kernels) == training
    listed = report.kernels + report.backward_kernels
    assert [(k.ops, k.llvm_ir) for k in listed] == [(k.ops, k.kernel.llvm_ir) for k in ran.kernels]


def test_a_second_user_is_declined_with_its_line(x, line_of):
    conv, norm = nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8).eval()

    def forward(x):
        y = conv(x)
        z = F.relu(norm(y))
        return z, y.sum()  # the second user

    with hz.no_grad():
        first = hz.explain(forward, x).declined[0]
    assert "second user" in first.reason
    assert (first.location.file, first.location.line) == (
        __file__,
        line_of(forward, "# the second"),
    )


def test_a_training_step_shows_both_directions(net, step, x, state_of):
    before = state_of(net)
    report = hz.explain(step, x)
    assert any({"batch_norm", "add", "relu"} <= set(ops) for ops in report.fusions)
    assert any("relu_backward" in ops for ops in report.fusions)
    assert sum("training mode" in entry.reason for entry in report.declined) == 2
    assert state_of(net) == before
    assert all(p.grad is None for p in net.parameters())


def test_loops_python_calls_and_guards_are_listed(line_of):
    calls = []
    noted = hz.eager(lambda x: calls.append(1) or x)

    def halve(x, mode):
        while x.sum() > 1:
            x = hz.tanh(x) * 0.5
        return noted(x) if mode == "note" else x

    report = hz.explain(halve, hz.ones((4,)), "note")
    (kernel,) = (kernel for kernel in report.kernels if "tanh" in kernel.ops)
    assert kernel.within[0].startswith("loop")
    assert kernel.within[0].endswith(f":{line_of(halve, 'while')}")
    assert len(report.python_calls) == 1
    assert any("note" in guard for guard in report.guards)


def test_the_text_lists_guards_on_values_and_counts_the_rest():
    net, gain = nn.Sequential(*[nn.Conv2d(2, 2, 1) for _ in range(9)]), 3
    report = hz.explain(lambda x: net(x) * gain, hz.ones((1, 2, 3, 3)))
    *listed, rest = str(report).partition("\nGuards\n")[2].splitlines()
    assert "  gain is 3" in listed[:3]
    assert not [line for line in listed if "._" in line or "not set" in line]
    assert f"and {len(report.guards) - len(listed):,} more" in rest


def test_a_specialised_size_is_listed():
    report = hz.explain(lambda x: x * int(str(x.shape[0])[-1]), hz.ones((3, 2)))
    assert len(report.specialized) == 1 and "3" in report.specialized[0]


def test_a_spec_stands_for_an_input(net):
    report = hz.explain(net, hz.InputSpec(("batch", 8, 6, 6)))
    assert report.kernels[1].outputs == ("float32[batch, 6, 6, 8]",)
    assert report.flops is None


def test_text_and_json(net, x, tmp_path):
    report = hz.explain(net, x)
    report.save(tmp_path / "net.txt")
    report.save(str(tmp_path / "net.json"))
    assert (tmp_path / "net.txt").read_text() == f"{report}\n"
    stored = json.loads((tmp_path / "net.json").read_text())
    assert [tuple(k["ops"]) for k in stored["kernels"]] == [k.ops for k in report.kernels]


def test_bad_arguments(net, x, tmp_path):
    with pytest.raises(hz.HybridizeError, match=r"hz\.load"):
        hz.explain("net.hz")
    with pytest.raises(hz.HybridizeError, match=r"\.html"):
        hz.explain(net, x).save(tmp_path / "net.png")
    assert list(tmp_path.iterdir()) == []


def test_a_program_is_explained():
    program = hz.static.Program()
    with hz.static.program_guard(program):
        hz.relu(hz.nn.Linear(4, 3)(hz.static.data("x", [None, 4])))
    assert [kernel.ops for kernel in hz.explain(program).kernels] == [("linear", "relu")]
