import re
from pathlib import Path

import hybridize as hz

ROOT = Path(__file__).parents[2]


def test_the_index_lists_every_public_name():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "api.md").read_text()))
    assert {name for name in dir(hz) if not name.startswith("_")} - listed == set()


def test_the_site_lists_every_page():
    listed = set(re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}
