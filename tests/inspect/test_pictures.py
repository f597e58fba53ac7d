import base64
import hashlib
import html
import json
import linecache
import os
import re
import runpy
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import hybridize as hz
from hybridize import nn
from hybridize._inspect.diagram import Box
from hybridize._inspect.dot import to_dot

AWKWARD = '<img src=x onerror=alert(1)>"];\\N&amp;<!--<script>\x1b[2J\n'
SHOWN = '<img src=x onerror=alert(1)>"];\\N&amp;<!--<script>\\x1b[2J\\n'
needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")


@pytest.fixture
def awkward():
    model = nn.Sequential()
    model.add_module(AWKWARD, nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3)))
    return hz.explain(model.eval(), hz.ones((2, 3)))


def svg_texts(report, folder):
    report.save(folder / "picture.svg")
    root = ElementTree.parse(folder / "picture.svg").getroot()
    assert not list(root.iterfind(".//{*}img")) + list(root.iterfind(".//{*}script"))
    return [text.text for text in root.iterfind(".//{*}text")]


def browse(report, folder, script):
    """What a script returns when it is run in the page, in headless Chromium."""
    report.save(folder / "page.html")
    # The page's own policy would forbid the test's script, so that is added to it.
    page = (folder / "page.html").read_text()
    digest = base64.b64encode(hashlib.sha256((script := PROBE % script).encode()).digest()).decode()
    page = page.replace("script-src", f"script-src 'sha256-{digest}'", 1)
    (folder / "page.html").write_text(page.replace("</body>", f"<script>{script}</script></body>"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1280,800 dump-dom"
    flags += " no-sandbox" if os.geteuid() == 0 else ""
    command = ["chromium", *(f"--{flag}" for flag in flags.split())]
    command += [f"--user-data-dir={folder / 'profile'}", (folder / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search('data-answer="([^"]*)"', dom)[1]))


PROBE = """
const all = (selector) => [...document.querySelectorAll(selector)];
const texts = (selector) => all(selector).map((element) => element.textContent);
const click = (selector, text) => all(selector).find((e) => e.textContent.includes(text)).click();
const answer = {};
%s
document.body.dataset.answer = JSON.stringify(answer);
"""


def test_svg_has_both_sides_and_boxes_for_kernels_and_control_flow(tmp_path):
    def settle(x):
        while x.sum() > 1:
            x = hz.tanh(x) * 0.5 if x.max() > 2 else x - 1
        return x

    texts = svg_texts(hz.explain(settle, hz.ones((4,))), tmp_path)
    assert {"Before: operations", "After: kernels", "#0"} <= set(texts)
    assert texts.count("tanh") == texts.count("loop") == texts.count("else") == 2


def test_names_stay_text_in_svg_and_the_terminal(awkward, tmp_path):
    assert SHOWN in svg_texts(awkward, tmp_path)
    assert SHOWN in str(awkward) and "\x1b" not in str(awkward)


def test_without_graphviz_only_svg_fails(net, x, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    report = hz.explain(net, x)
    with pytest.raises(hz.HybridizeError, match=r"hybridize\[viz\]"):
        report.save(tmp_path / "net.svg")
    for suffix in ("dot", "html", "json", "txt"):
        report.save(tmp_path / f"net.{suffix}")
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".dot", ".html", ".json", ".txt"]


def test_a_huge_graph_is_folded():
    boxes = [Box("operation", "tanh") for _ in range(20_000)]
    for earlier, later in zip(boxes, boxes[1:], strict=False):
        later.after[earlier] = None
    dot = to_dot("huge", {"all": boxes})
    assert sum(map(int, re.findall(r"(\d+) operations", dot))) == 20_000
    assert dot.count("[label=") <= 500


def test_the_page_quotes_only_code_that_is_loaded(tmp_path):
    """A model file can name any path as the place that an operation came from."""
    source = tmp_path / "private.py"
    source.write_text("def f(x):\n    return x * 2  # a private remark\n")
    function = runpy.run_path(str(source))["f"]
    hz.save(function, tmp_path / "f.hz", [hz.InputSpec((2,))])
    linecache.cache.pop(str(source), None)
    hz.explain(hz.load(tmp_path / "f.hz")).save(tmp_path / "f.html")
    page = (tmp_path / "f.html").read_text()
    assert "private.py:2" in page and "a private remark" not in page


def test_a_notebook_gets_the_page_in_a_frame(awkward):
    frame = ElementTree.fromstring(awkward._repr_html_())
    assert frame.tag == "iframe" and frame.get("sandbox") == "allow-scripts"
    assert frame.get("srcdoc").startswith("<!doctype html>")


@needs_chromium
def test_the_page_folds_searches_steps_and_shows_lines(net, x, tmp_path):
    report = hz.explain(net, x)
    report.profile = hz.profile(net, x, repeat=1)
    answer = browse(
        report,
        tmp_path,
        """
        answer.timed = all("#after .timed").length;
        click("#after .kernel", "conv2d");
        answer.related = texts("#before .related b");
        answer.lines = texts("#details .here");
        click("#before .heading", "0");
        answer.folded = texts("#before .folded b");
        const search = document.getElementById("search");
        search.value = "0.NORM";
        search.dispatchEvent(new Event("input"));
        answer.matches = texts(".match b");
        click("#before button", "channels_last");
        answer.changed = texts("#before .changed .note");
        answer.requests = performance.getEntriesByType("resource").length;
        """,
    )
    assert answer["timed"] == len(report.kernels)
    assert answer["related"] == ["conv2d", "batch_norm", "add", "relu"]
    assert [line.split("# ")[1] for line in answer["lines"]] == ["the convolution", "the residual"]
    assert answer["folded"] == ["▸ 0"]
    assert answer["matches"] == ["batch_norm", "conv2d + batch_norm + add + relu"]
    assert any("conv2d_nhwc" in note for note in answer["changed"])
    assert answer["requests"] == 0


@needs_chromium
def test_names_stay_text_in_the_page(awkward, tmp_path):
    script = """
        click("#after .kernel", "linear");
        answer.headings = texts("#before .heading");
        answer.images = all("img").length;
    """
    assert browse(awkward, tmp_path, script) == {"headings": [f"▾ {SHOWN}"], "images": 0}
