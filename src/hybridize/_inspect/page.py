"""A report as one HTML page that needs no network."""

from __future__ import annotations

import base64
import hashlib
import html
import json
import linecache
import sys
from collections import Counter
from collections.abc import Sequence
from importlib import resources
from typing import TYPE_CHECKING, Any

from hybridize._errors import Location
from hybridize._inspect import text
from hybridize._inspect.diagram import Box
from hybridize._inspect.folding import Group, nest, opened
from hybridize._inspect.wording import chain, quantity, short_location, user_name
from hybridize._ir import Source
from hybridize._printable import printable

if TYPE_CHECKING:
    from hybridize._inspect.report import Report

_ROWS_ON_A_SCREEN = 20
_LINES_AROUND = 3


class _Data:
    """What the page's script draws. Operations are listed once, and boxes refer to them."""

    def __init__(self, report: Report) -> None:
        self.seconds = report._seconds()
        self.sources: dict[Source, int] = {}
        self.files = {getattr(module, "__file__", None) for module in list(sys.modules.values())}

    def source(self, source: Source) -> int:
        return self.sources.setdefault(source, len(self.sources))

    def view(self, name: str, boxes: Sequence[Box], earlier: Sequence[Box] = ()) -> dict[str, Any]:
        order, tree = {box: position for position, box in enumerate(boxes)}, nest(boxes)
        before = {(*box.sources, *box.primitives) for box in earlier}
        records = [self._box(box, order) for box in boxes]
        for box, record in zip(boxes, records, strict=True):
            if earlier and (*box.sources, *box.primitives) not in before:
                record["changed"] = True
        groups = _tree(tree, order, opened(tree, _ROWS_ON_A_SCREEN))
        return {"name": name, "boxes": records, "tree": groups}

    def _box(self, box: Box, order: dict[Box, int]) -> dict[str, Any]:
        record: dict[str, Any] = {
            "kind": box.kind,
            "label": printable(box.label),
            "type": printable(box.type),
            "primitives": chain(box.primitives, 24),
            "sources": [self.source(source) for source in box.sources],
            "after": [order[other] for other in box.after],
        }
        if (kernel := box.kernel) is not None:
            facts = [kernel.algorithm, quantity(kernel.flops, "FLOP") if kernel.flops else ""]
            record["facts"] = ", ".join(filter(None, facts))
            record["index"], record["seconds"] = kernel.index, self.seconds.get(kernel)
        return record

    def listed_sources(self) -> list[dict[str, Any]]:
        return [
            {
                "name": printable(user_name(source.operation)),
                "module": printable(source.module),
                "location": printable(short_location(source.location)),
            }
            for source in self.sources
        ]

    def excerpts(self) -> dict[str, Any]:
        locations = {source.location for source in self.sources if source.location}
        return {printable(short_location(at)): self._excerpt(at) for at in sorted(locations)}

    def _excerpt(self, at: Location) -> list[tuple[int, str, bool]]:
        # A model file may name any path, so only code that this process has loaded is quoted.
        if not at.line or not (at.file in self.files or at.file in linecache.cache):
            return []
        first = max(at.line - _LINES_AROUND, 1)
        lines = linecache.getlines(at.file)[first - 1 : at.line + _LINES_AROUND]
        return [(n, line.rstrip(), n == at.line) for n, line in enumerate(lines, first)]


def _tree(children: Sequence[Group | Box], order: dict[Box, int], shown: set[Group]) -> list[Any]:
    return [
        order[child]
        if isinstance(child, Box)
        else {
            "kind": child.kind,
            "label": printable(child.label),
            "open": child in shown,
            "children": _tree(child.children, order, shown),
        }
        for child in children
    ]


def _content(report: Report) -> dict[str, Any]:
    data, earlier, steps = _Data(report), list[Box](), []
    for name, boxes in report._steps().items():
        steps.append(data.view(name, boxes, earlier))
        earlier = boxes
    plans = [data.view(name, boxes) for name, boxes in report._plans().items()]
    declined = [
        {"text": str(entry), "sources": [data.source(s) for s in entry._sources]}
        for entry in report.declined
    ]
    patterns = Counter({printable(chain(ops, 5)): n for ops, n in report.fusions.items()})
    notes = {
        "Specialised sizes": report.specialized,
        "Calls to Python": report.python_calls,
        "Guards": text.guard_lines(report),
    }
    return {
        "title": printable(report.name),
        "facts": [text.headline(report).replace("->", "→"), *text.costs(report), report.target],
        "fusions": patterns.most_common(),
        "steps": steps,
        "plans": plans,
        "declined": declined,
        "notes": {title: list(map(printable, lines)) for title, lines in notes.items()},
        "sources": data.listed_sources(),
        "excerpts": data.excerpts(),
    }


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("viewer", name).read_text(encoding="utf-8")


def to_html(report: Report) -> str:
    script = _asset("viewer.js")
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    content = json.dumps(_content(report), separators=(",", ":")).replace("<", "\\u003c")
    return (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        f"<title>{html.escape(printable(report.name))}</title>\n"
        f"<style>\n{_asset('viewer.css')}</style>\n</head>\n<body>\n{_asset('viewer.html')}"
        f'<script type="application/json" id="data">{content}</script>\n'
        f"<script>{script}</script>\n</body>\n</html>\n"
    )


def framed(page: str) -> str:
    """The page within a notebook, whose styles and scripts it can then neither see nor change."""
    style = "width:100%;height:680px;border:1px solid #ccc"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
