"""The names that the package shows, and the order in which its modules may be imported."""

import operator
import subprocess
import sys
from pathlib import Path

import pytest

import hybridize as hz

_PARAGRAPHS = Path(__file__).with_name("released_names.txt").read_text().split("\n\n")[1:]
RELEASED = {owner: names for owner, *names in map(str.split, _PARAGRAPHS)}

EACH_MODULE_FIRST = """
import importlib, pathlib, sys, types

folder = pathlib.Path(sys.argv[1])
for file in sorted(folder.glob("_ops/[a-z]*.py")):
    for name in [name for name in sys.modules if name.startswith("hybridize._ops")]:
        del sys.modules[name]
    # Packages without their `__init__`, which would choose the order.
    for name, path in (("hybridize", folder), ("hybridize._ops", file.parent)):
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(path)]
    print(importlib.import_module(f"hybridize._ops.{file.stem}").__name__)
"""


@pytest.mark.parametrize("owner", RELEASED)
def test_every_released_name_is_listed_and_there(owner):
    holder = hz if owner == "hybridize" else operator.attrgetter(owner)(hz)
    assert set(RELEASED[owner]) - set(dir(holder)) == set()
    assert [name for name in RELEASED[owner] if not hasattr(holder, name)] == []


def test_a_misspelt_name_gets_pythons_own_error():
    with pytest.raises(AttributeError, match="'hybridize' has no attribute 'lod'") as caught:
        _ = hz.lod
    assert caught.type is AttributeError  # Python suggests a spelling for no subclass


def test_any_module_of_the_ops_can_be_imported_first():
    command = [sys.executable, "-c", EACH_MODULE_FIRST, Path(hz.__file__).parent]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "hybridize._ops.tensor" in done.stdout.split()
