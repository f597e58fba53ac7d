"""A later process, or executable, runs cached code without the compiler, and only the right code."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from native import assert_same, normal

import hybridize as hz
from hybridize._compiler import pipeline
from hybridize._host import code_cache
from hybridize._ir import Symbol, TensorType
from hybridize._ops.replay import evaluate_graph
from hybridize._ops.trace import trace_function
from hybridize._runtime import known_graphs
from hybridize._runtime.executable import Executable

ARRAYS = [normal(3, 5), normal(5, 5), np.array([0, 2])]


@pytest.fixture
def plans(monkeypatch, tmp_path):
    """Counts the runs of the compiler, on an empty cache."""
    made, make = [], pipeline.make_plan
    monkeypatch.setenv("HYBRIDIZE_CACHE", str(tmp_path))
    monkeypatch.setattr(pipeline, "make_plan", lambda *a, **k: made.append(1) or make(*a, **k))
    return made


def graph(scale=0.5, axis=0, table=(1.0, 2, 3, 4, 5), swap=False, rows=None):
    def function(x, w, at):
        for _ in range(12):
            y = hz.tanh(x @ (w * scale)) + hz.tensor(table)
            x = y - x if swap else x - y
        return hz.take(hz.cumulative_sum(x, axis=axis), at, axis=0)

    shapes = [(rows or Symbol(), 5), (5, 5), (Symbol(),)]
    return trace_function(
        function, [TensorType(a.dtype, s) for a, s in zip(ARRAYS, shapes, strict=True)]
    )


def run(made, weights=(1,)):
    assert_same(Executable(made, weights)(ARRAYS), evaluate_graph(made, ARRAYS), 1e-3)


def test_an_equal_graph_is_not_compiled_again(plans):
    run(graph())
    run(graph())
    assert len(plans) == 1


@pytest.mark.parametrize(
    "change",
    [{"scale": 0.25}, {"axis": 1}, {"table": (1.0, 2, 3, 4, 6)}, {"swap": True}, {"rows": 3}],
)
def test_any_difference_is_compiled(plans, change):
    run(graph())
    run(graph(**change))
    assert len(plans) == 2


def test_other_weights_or_another_cpu_are_compiled(plans, monkeypatch):
    run(graph())
    run(graph(), ())
    monkeypatch.setenv("HYBRIDIZE_CPU", "generic")
    run(graph())
    assert len(plans) == 3


def test_cached_code_raises_what_fresh_code_does(plans):
    errors = []
    for _ in range(2):
        executable = Executable(graph(), (1,))
        for _ in range(2):
            with pytest.raises(IndexError) as caught:
                executable([*ARRAYS[:2], np.array([7])])
            errors.append(str(caught.value).split(": ", 1)[-1])
            assert_same(executable(ARRAYS), evaluate_graph(executable.graph, ARRAYS), 1e-3)
    assert len(set(errors)) == 1 and len(plans) == 2


SCRIPT = """
import sys, numpy as np, hybridize as hz
hz.manual_seed(0)
net = hz.nn.Sequential(*[hz.nn.Conv1d(4, 4, 3) for _ in range(12)]).eval().hybridize()
print(net(np.ones((1, 4, 30), np.float32)).tolist(), "hybridize._compiler.fusion" in sys.modules)
"""


def test_a_new_process_skips_the_compiler_unless_code_is_missing_or_damaged(tmp_path):
    folder, script = tmp_path / "cache", tmp_path / "script.py"
    script.write_text(SCRIPT)

    def start():
        environment = os.environ | {"HYBRIDIZE_CACHE": str(folder)}
        return subprocess.check_output([sys.executable, script], env=environment, text=True)

    cold = start()
    assert cold.endswith("True\n") and start() == cold.replace("True", "False")
    for path in folder.glob("*.o"):
        path.unlink()
    assert start() == cold
    (entry,) = folder.glob("*.plan")
    entry.write_bytes(entry.read_bytes()[:-1])
    assert start() == cold


def test_a_full_cache_loses_its_oldest_entries_and_nothing_else(plans, tmp_path, monkeypatch):
    names = [f"{digit * 40}.o" for digit in "123"]
    for age, name in enumerate([*names, "notes.txt"]):
        code_cache.write(name, bytes(68))
        os.utime(tmp_path / name, (1000 - age,) * 2)
    monkeypatch.setattr(code_cache, "LIMIT_BYTES", 300)
    code_cache.write("0" * 40 + ".o", bytes(68))
    assert sorted(os.listdir(tmp_path)) == ["0" * 40 + ".o", *names[:2], "notes.txt"]


def test_the_stamp_covers_every_source_file():
    stamped = set(map(Path, known_graphs.source_files()))
    assert stamped == set(Path(hz.__file__).parent.rglob("*.py"))
