"""Where code comes from: notebooks, prompts, edited files and other Python versions' bytecode."""

import importlib.util
import inspect
import re
import signal
import textwrap

import pytest
from capture.agreement import assert_agrees, assert_same
from programs import control_flow

import hybridize as hz

BRANCHING = """
def function(x):
    while x.sum() < 10:
        x = x * 2 if x[0] > 1 else abs(x) + 1
    return x
"""


def without_source(text):
    names = vars(control_flow) | {"xp": hz}
    exec(compile(text, "<typed at a prompt>", "exec"), names)
    return names


@pytest.mark.parametrize("case", control_flow.CASES[::3], ids=lambda case: case.name)
def test_programs_without_source(case, evaluated, monkeypatch):
    monkeypatch.setattr(control_flow, "xp", hz)
    function = without_source(textwrap.dedent(inspect.getsource(case.fn)))[case.fn.__name__]
    static = hz.to_static(function)
    for args in case.inputs:
        assert_same(static(*map(hz.tensor, args)), function(*map(hz.tensor, args)))
    assert static.captures == 1


SCOPES = """
def late_binding(x):
    adders = [lambda v, k=k: v + k for k in range(3)]
    late = [lambda: k for k in range(3)]
    return adders[1](x) + late[0]()

def shadowed_variable(x):
    k = 10
    late = [lambda: k for k in range(3)]
    return x * k + late[0]()

def shadowed_cell(x):
    k = len(x)
    outer = lambda: k
    if x.sum() > 0:
        x = x + sum([k + outer() for k in range(3)])
    return x * k + outer()

def shadowed_free_variable(x):
    k = 7
    def inner():
        return [k * 2 for k in range(2)][1] + k
    return x + inner()

def nested(x):
    return xp.stack([sum(x * i * j for j in range(2)) for i in range(len(x))])

def asserts(x):
    assert len(x) > 1, "short"
    return all(v > 0 for v in x), any(v > 3 for v in x), tuple(i for i in range(2))

def leaves_loops(x):
    for i in range(len(x)):
        for j in (1, 2):
            if x[i] > 3:
                return x * j
        if x[i] < 0:
            break
        x = x + 1
    return x

def deletes(x):
    table = {"a": x, "b": 1}
    del table["b"]
    return table
"""


@pytest.mark.parametrize("name", re.findall(r"^def (\w+)", SCOPES, re.MULTILINE))
def test_constructs_without_source(name, evaluated):
    assert_agrees(without_source(SCOPES)[name])


def test_a_with_block_without_source_is_refused():
    function = without_source("def f(x):\n  with xp.no_grad():\n    return x")["f"]
    with pytest.raises(hz.CaptureError, match="source of f.*Put the function in a file"):
        hz.to_static(function)(hz.ones(2))


@pytest.mark.parametrize("edited", [BRANCHING.replace("* 2", "* 3"), "\n\n" + BRANCHING, "("])
def test_a_file_that_was_edited_after_import(edited, tmp_path, evaluated):
    path = tmp_path / "edited.py"
    path.write_text(BRANCHING)
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text(edited)
    assert_agrees(module.function)


def test_lambdas_on_one_line(evaluated):
    for function in (lambda x: x + 1, lambda x: (lambda y: y * 2)(x), lambda x: 3):
        assert_agrees(function)


def test_a_signal_stops_a_loop_that_never_ends():
    @hz.to_static
    def spin(x):
        while x > 0:
            x = abs(x)
        return x

    spin(hz.tensor(-1.0))
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            spin(hz.tensor(1.0))
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_in_a_jupyter_kernel():
    start_new_kernel = pytest.importorskip("jupyter_client.manager").start_new_kernel
    cells = [
        "import hybridize as hz\n%time 1\n@hz.to_static\ndef f(x):\n"
        "    with hz.no_grad():\n        return x * 2 if x > 0 else hz.abs(x)",
        "assert [f(hz.tensor(v)).item() for v in (3.0, -1.0)] == [6, 1] and f.captures == 1",
    ]
    manager, client = start_new_kernel(startup_timeout=120)
    try:
        for cell in cells:
            reply = client.execute_interactive(cell, timeout=120)["content"]
            assert reply["status"] == "ok", reply
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
