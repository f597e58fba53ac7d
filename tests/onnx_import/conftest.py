import pytest

from hybridize._ops.replay import evaluate_graph
from hybridize._ops.verifier import verify
from hybridize._runtime.executable import Executable


@pytest.fixture
def without_compiling(monkeypatch):
    """Run graphs by their NumPy evaluation, where only the importer is under test."""

    def prepare(self, graph, *options, **named):
        verify(graph)
        self.graph = graph

    monkeypatch.setattr(Executable, "__init__", prepare)
    monkeypatch.setattr(
        Executable, "__call__", lambda self, arrays, *_: evaluate_graph(self.graph, arrays)
    )
