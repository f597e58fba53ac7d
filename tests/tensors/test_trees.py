import dataclasses
from collections import OrderedDict, namedtuple

from hybridize._trees import leaves, named_leaves, replaced

Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


def test_all_walks_agree_on_what_a_container_is():
    value = [Pair(1, {"k": Box(2)}), ("text", 3)]
    assert list(leaves(value, int)) == [1, 2, 3]
    assert replaced(value, int, str) == [Pair("1", {"k": Box("2")}), ("text", "3")]
    assert dict(named_leaves(value, "x"))["x[0][1]['k'].content"] == 2


def test_only_what_changes_is_copied_and_cycles_end():
    ordered, ring = OrderedDict(a=1), ["text"]
    ring.append(ring)
    changed = replaced([ordered, ring, 2], int, str)
    assert changed[0] is ordered and changed[1] is ring and changed[2] == "2"
    assert list(leaves([ordered, ring], int | str)) == [1, "text"]
