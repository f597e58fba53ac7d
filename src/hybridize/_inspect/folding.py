"""Boxes nested in their modules, branches and loops, and how much of that to open."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hybridize._inspect.diagram import Box

_WIDEST = 32


@dataclass(eq=False)
class Group:
    """Boxes that run one after another. `kind` is `module`, `region`, or `run` for a stretch."""

    kind: str
    label: str
    children: list[Group | Box]

    def boxes(self) -> Iterator[Box]:
        for child in self.children:
            yield from child.boxes() if isinstance(child, Group) else (child,)


def nest(boxes: Sequence[Box], depth: int = 0) -> list[Group | Box]:
    children: list[Group | Box] = []
    for frames, run in itertools.groupby(boxes, lambda box: box.frames[depth : depth + 1]):
        members = list(run)
        if not frames or (frames[0].region is None and _is_plain(members, depth)):
            children += members
            continue
        kind, inner = "module" if frames[0].region is None else "region", nest(members, depth + 1)
        only = inner[0]
        if len(inner) == 1 and isinstance(only, Group) and only.kind == kind == "module":
            children.append(Group(kind, f"{frames[0].name}.{only.label}", only.children))
        else:
            children.append(Group(kind, frames[0].name, inner))
    return _narrowed(children)


def _is_plain(members: list[Box], depth: int) -> bool:
    return len(members) == 1 and all(frame.region is None for frame in members[0].frames[depth:])


def _narrowed(children: list[Group | Box]) -> list[Group | Box]:
    """Cut a long list into stretches, so that a graph without modules folds too."""
    total, span = len(children), 1
    while len(children) > _WIDEST:
        step = _WIDEST // 2
        children = [
            Group(
                "run",
                f"steps {start * span + 1} to {min((start + step) * span, total)}",
                children[start : start + step],
            )
            for start in range(0, len(children), step)
        ]
        span *= step
    return children


def opened(children: Sequence[Group | Box], most: int) -> set[Group]:
    """The groups to open, level by level, so that no more than `most` things show."""
    found: set[Group] = set()
    showing, level = len(children), children
    while groups := [child for child in level if isinstance(child, Group)]:
        showing += sum(len(group.children) for group in groups)
        if showing > most:
            break
        found.update(groups)
        level = [child for group in groups for child in group.children]
    return found
