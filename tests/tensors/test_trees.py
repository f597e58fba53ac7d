import dataclasses
from collections import OrderedDict, UserDict, namedtuple

import hybridize as hz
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


def test_a_graph_of_dataclasses_is_no_burden_to_a_call():
    @dataclasses.dataclass(eq=False)
    class Node:
        state: object
        neighbours: list

    class Reader(hz.nn.Module):
        def forward(self, node, scale):
            return node.state * scale

    nodes = [Node(hz.ones(()), []) for _ in range(2000)]
    for before, after in zip(nodes, nodes[1:], strict=False):
        before.neighbours += [after, after]
        after.neighbours.append(before)
    assert Reader()(nodes[0], 3).item() == 3
    assert len(list(leaves(nodes[0], hz.Tensor))) == len(nodes)


def test_any_mapping_is_compared_by_its_items():
    assert hz.verify(lambda x: UserDict(a=x * 2 + 1), hz.ones(3))
