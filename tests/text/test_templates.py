import pytest

from hybridize._text import templates
from hybridize._text.settings import TextError

MESSAGES = [{"role": "user", "content": "<é>"}]


def render(source):
    return templates.ChatTemplate(source, {"bos_token": "^"}).render(MESSAGES)


def test_the_extensions_of_transformers():
    source = (
        "{{ bos_token }}{% for m in messages * 2 %}{% generation %}{{ m | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{{ strftime_now('%%') }}"
    )
    assert render(source) == '^{"role": "user", "content": "<é>"}%'


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("{{ messages.__class__ }}", "sandbox"),
        ("{{ raise_exception.__globals__ }}", "sandbox"),
        ("{{ messages.clear() }}", "sandbox"),
        ("{% include 'other.jinja' %}", "no loader"),
        ("{{ 'a' * 10 ** 12 }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        (
            "{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
            "running",
        ),
        ("{% for %}", "not valid"),
    ],
)
def test_a_template_is_only_data(source, words, monkeypatch):
    monkeypatch.setattr(templates, "_SECONDS", 0.1)
    with pytest.raises(TextError, match=words):
        render(source)
