"""Forking and joining the paths that only the run chooses between.

A fork stays open, with no `If` node yet, until paths below it must be joined. So the code after
`if c: return` simply goes on inside the other arm.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from hybridize._capture.atoms import Held
from hybridize._capture.merging import joining
from hybridize._capture.state.machine import Exit, Machine, Path
from hybridize._capture.state.memory import RESULT
from hybridize._capture.state.signals import PathEnded, Undecided
from hybridize._capture.state.stand_ins import Choice, Conflict
from hybridize._errors import CaptureError
from hybridize._ir import Block, dtypes
from hybridize._marks import Marked
from hybridize._ops import checks, control, creation, scalar
from hybridize._ops.scalar import Scalar
from hybridize._ops.tensor import value_of

Flag = bool | Scalar


def negate(m: Machine, flag: Flag) -> Flag:
    if isinstance(flag, bool):
        return not flag
    if flag.value in m.negations:
        return m.negations[flag.value]
    result = scalar.item(~flag.tensor())
    assert result.value is not None
    m.negations[result.value] = flag
    return result


def known_truth(m: Machine, flag: Flag) -> Flag:
    """The flag as a bool, if this path has tested it already."""
    if isinstance(flag, bool):
        return flag
    if flag.value in m.negations:
        inner = known_truth(m, m.negations[flag.value])
        return not inner if isinstance(inner, bool) else flag
    return m.state.known.get(flag.value, flag)


def _enter(m: Machine, arm: Path) -> None:
    m.resume(arm)
    if arm.lesson is not None:
        a, b = map(m.trace.refine_dim, arm.lesson)
        with m.unhandled():
            # This cannot fail. It carries the fact to whatever replays the graph.
            if checks.CheckSize(a - b, True, "").holds() is None:
                checks.require_equal(a, b, "The sizes {} and {} differ.", a, b)


def branch(
    m: Machine,
    flag: Flag,
    if_true: Callable[[], Any],
    if_false: Callable[[], Any],
    lenient: bool = False,
) -> Held:
    """The value of one of two functions, with all that they do."""
    flag = known_truth(m, flag)
    if isinstance(flag, bool):
        return if_true() if flag else if_false()
    done = Exit(lenient)
    m.depth += 1
    try:
        for arm, function in zip(m.fork(flag), (if_true, if_false), strict=True):
            _enter(m, arm)
            m.run_to(done, function)
    finally:
        m.depth -= 1
    return join(m, done)


def when(m: Machine, flag: Flag, action: Callable[[], Any]) -> None:
    """Do something that ends the path, such as raising, if a flag is true."""
    branch(m, flag, action, lambda: None)


def is_among(m: Machine, choice: Choice, options: Collection[int]) -> Flag:
    """Whether a choice has one of these options. A branch on the answer narrows the choice."""
    possible = m.state.possible(choice)
    wanted = [index for index in possible if index in options]
    if len(wanted) in (0, len(possible)):
        return bool(wanted)
    selector = choice.selector.tensor()
    if wanted == possible[: len(wanted)]:
        test = selector <= wanted[-1]
    else:
        test = selector == wanted[0]
        for index in wanted[1:]:
            test = test | (selector == index)
    flag = scalar.item(test)
    assert flag.value is not None
    m.implications[flag.value] = (choice, frozenset(wanted))
    return flag


def cases(m: Machine, choice: Choice, function: Callable[[Any], Any]) -> Held:
    """The function's value for whichever option the run chooses."""
    possible = m.state.possible(choice)
    if len(possible) == 1:
        m.state.known[choice] = frozenset(possible)
        return function(choice.options[possible[0]])

    def rest() -> Held:
        return cases(m, choice, function)

    return branch(m, is_among(m, choice, possible[: len(possible) // 2]), rest, rest, lenient=True)


def distributes(operation: Marked) -> Marked:
    """Repeat an operation, in a branch, for each option of a `Choice` that it cannot do without."""

    @functools.wraps(operation)
    def repeated(m: Machine, *args: object, **kwargs: object) -> Held:
        try:
            return operation(m, *args, **kwargs)
        except Undecided as undecided:
            choice = undecided.choice
        return cases(m, choice, lambda _: repeated(m, *args, **kwargs))

    return repeated  # type: ignore[return-value]


def join(m: Machine, exit: Exit) -> Held:
    """Go on from an exit with all the paths that wait there made one. Returns their value."""
    if not exit.paths:
        raise PathEnded
    if len(exit.paths) > 1:
        joining.collapse(m, _common_ancestor(exit.paths), exit)
    m.resume(exit.paths.pop())
    m.path.exit = None
    value = m.state.heap.pop((id(exit), RESULT))
    if type(value) is Conflict:
        raise CaptureError(f"The result {value.reason}")
    return value


def _common_ancestor(leaves: Sequence[Path]) -> Path:
    line: list[Path] = [leaves[0]]
    while line[-1].parent is not None:
        line.append(line[-1].parent)
    heights = {path: height for height, path in enumerate(line)}
    highest = 0
    for leaf in leaves:
        path: Any = leaf
        while path not in heights:
            path = path.parent
        highest = max(highest, heights[path])
    return line[highest]


def withdraw(root: Path) -> None:
    """Take the paths of code that will be traced again out of the exits where they wait."""
    for leaf in root.leaves():
        if leaf.exit is not None:
            leaf.exit.paths.remove(leaf)
            leaf.exit = None


# Paths that raise.


def kill(m: Machine) -> None:
    """End the current path, whose last node always raises."""
    path = m.path
    path.is_dead = True
    while (parent := path.parent) is not None:
        others = [arm for arm in parent.arms if arm is not path]
        if others:
            _emit_dead_arm(m, parent, path)
            _splice(m, parent, others[0])
            return
        parent.is_dead = True
        path = parent


def end_unreachable(m: Machine) -> None:
    """End a path that the run never gets past."""
    with m.unhandled():
        checks.check(creation.number(False, dtypes.bool_), RuntimeError, "This cannot be reached.")
    kill(m)


def _emit_dead_arm(m: Machine, parent: Path, dead: Path) -> None:
    trace = m.trace
    *before, last = dead.block.nodes
    assert parent.condition is not None
    trivial = all(isinstance(n.op, creation.Constant | creation.SizeValue) for n in before)
    with m.unhandled(), trace.inside(parent.block), trace.attributed_to(last.source):
        if trivial and isinstance(last.op, checks.Check):
            _move_nodes(before, parent.block)
            holds = trace.wrap(parent.condition)
            holds = ~holds if dead is parent.arms[0] else holds
            trace.add_node(last.op, [value_of(holds), *last.operands[1:]], ())
        else:
            arms = [arm.block if arm is dead else trace.new_block() for arm in parent.arms]
            control.emit_if(trace, parent.condition, arms)


def _move_nodes(nodes: Sequence[Any], block: Block) -> None:
    block.nodes += nodes
    for node in nodes:
        for value in node.results:
            value.block = block


def _splice(m: Machine, parent: Path, survivor: Path) -> None:
    """Make the only arm that is left part of the block around it."""
    old, new, scopes = survivor.block, parent.block, m.trace.scopes
    _move_nodes(old.nodes, new)
    inner, outer = scopes.pop(old), scopes[new]
    outer.facts, outer.checked = inner.facts, outer.checked | inner.checked
    for scope in scopes.values():
        if scope.parent is old:
            scope.parent = new
    parent.arms, parent.condition = (survivor,), None
    path = survivor
    path.block = new
    while len(path.arms) == 1:
        path = path.arms[0]
        path.block = new
