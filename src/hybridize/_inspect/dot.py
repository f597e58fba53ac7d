"""Pictures in Graphviz's language, and as SVG."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from hybridize._errors import UnsupportedError
from hybridize._inspect.diagram import Box
from hybridize._inspect.folding import Group, nest, opened
from hybridize._inspect.kernels import KernelReport
from hybridize._inspect.wording import chain, counted, describe
from hybridize._printable import printable

# Graphviz's time grows faster than the graph, and nobody reads a larger picture.
_MOST_SHOWN = 400
# Beyond these, a kernel is one node and not a box around its operations.
_MOST_FUSED, _MOST_KERNELS = 8, 150
_LONGEST_LABEL = 120
_FILLS = {"input": "#eeeeee", "output": "#eeeeee", "control": "#ece3fa", "python": "#fde2e2"}
_FRAMES = {
    "module": 'style=rounded; color="#b5bcc7"',
    "run": 'style=dotted; color="#b5bcc7"',
    "region": 'style="rounded,dashed"; color="#7c4dcc"',
}

# Each kernel's time as a share of the slowest one's.
Heat = Mapping[KernelReport, float]


def _quoted(*lines: str) -> str:
    """A DOT string that shows these lines as they are. Graphviz reads entities in any string."""
    shown = (printable(line)[:_LONGEST_LABEL] for line in lines if line)
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in shown)
    return '"' + "\\n".join(escaped) + '"'


class _Writer:
    def __init__(self, heat: Heat) -> None:
        self.heat, self.serials = heat, itertools.count()
        # The nodes where a box's arrows arrive and leave.
        self.ends: dict[Box, tuple[str, str]] = {}
        self.open: set[Group] = set()
        self.is_crowded = False

    def panel(self, title: str, boxes: Sequence[Box]) -> Iterator[str]:
        tree = nest(boxes)
        self.open, self.is_crowded = opened(tree, _MOST_SHOWN), len(boxes) > _MOST_KERNELS
        yield from self._cluster(title, 'color="#ffffff"; fontsize=16', self._children(tree))
        pairs = ((self.ends[a][1], self.ends[b][0]) for b in boxes for a in b.after)
        yield from (f"{tail} -> {head};" for tail, head in dict.fromkeys(pairs) if tail != head)

    def _cluster(self, label: str, style: str, lines: Iterator[str]) -> Iterator[str]:
        yield f"subgraph cluster{next(self.serials)} {{"
        yield f"  label={_quoted(label)}; fontsize=11; {style};"
        yield from (f"  {line}" for line in lines)
        yield "}"

    def _children(self, children: Sequence[Group | Box]) -> Iterator[str]:
        for child in children:
            if isinstance(child, Box):
                yield from self._box(child)
            elif child in self.open:
                inner = self._children(child.children)
                yield from self._cluster(child.label, _FRAMES[child.kind], inner)
            else:
                boxes = list(child.boxes())
                noun = "kernel" if any(box.kernel for box in boxes) else "operation"
                label = _quoted(child.label, counted(len(boxes), noun))
                yield f"{self._name(boxes)} [label={label}, shape=folder, style=filled];"

    def _box(self, box: Box) -> Iterator[str]:
        if box.kernel is None:
            parts = "" if box.primitives in ([], [box.label]) else f"({chain(box.primitives, 4)})"
            tip = _quoted(*map(describe, box.sources))
            fill = _FILLS.get(box.kind, "#ffffff")
            label = _quoted(box.label, parts, box.type)
            yield f'{self._name([box])} [label={label}, tooltip={tip}, fillcolor="{fill}"];'
            return
        heat = self.heat.get(box.kernel)
        fill = "#e3effd" if heat is None else f"0.06 {0.05 + 0.7 * heat:.3f} 1.0"
        style = f'style="rounded,filled" color="#3b73c4" fillcolor="{fill}"'
        if self.is_crowded or len(box.sources) > _MOST_FUSED:
            label = _quoted(f"#{box.kernel.index} {chain(box.kernel.ops, 4)}", box.type)
            yield f"{self._name([box])} [label={label}, {style}];"
        else:
            yield from self._cluster(f"#{box.kernel.index}", style, self._fused(box, box.kernel))

    def _name(self, boxes: Sequence[Box]) -> str:
        """A new node that stands for these boxes."""
        name = f"n{next(self.serials)}"
        self.ends.update(dict.fromkeys(boxes, (name, name)))
        return name

    def _fused(self, box: Box, kernel: KernelReport) -> Iterator[str]:
        names = [f"n{next(self.serials)}" for _ in box.sources]
        self.ends[box] = names[0], names[-1]
        for name, op, source in zip(names, kernel.ops, box.sources, strict=True):
            label = _quoted(op, box.type if name == names[-1] else "")
            yield f"{name} [label={label}, tooltip={_quoted(describe(source), kernel.algorithm)}];"
        if len(names) > 1:
            yield f"{' -> '.join(names)} [style=dotted, arrowhead=none];"


def to_dot(title: str, panels: Mapping[str, Sequence[Box]], heat: Heat | None = None) -> str:
    """Diagrams side by side, each under its heading."""
    writer = _Writer(heat or {})
    lines = [
        f'label={_quoted(title)}; labelloc=t; labeljust=l; fontname="Helvetica"; ranksep=0.25;',
        'node [shape=box, style="rounded,filled", fillcolor="#ffffff", color="#8a93a1",',
        '  fontname="Helvetica", fontsize=11, height=0.3];',
        'edge [color="#6b7482", arrowsize=0.6];',
    ]
    for heading, boxes in panels.items():
        lines += writer.panel(heading, boxes)
    return "digraph hybridize {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def to_svg(dot: str) -> str:
    try:
        import pygraphviz
    except ImportError:
        raise UnsupportedError(
            "SVG needs Graphviz: pip install 'hybridize[viz]'. "
            "Saving as .txt, .json, .dot or .html works without it."
        ) from None
    return str(pygraphviz.AGraph(string=dot).draw(format="svg", prog="dot").decode())
