"""Names come from users' files, and must not be able to steer a terminal or break a report."""

from __future__ import annotations


def printable(text: str) -> str:
    """One line, with escapes in place of control characters."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
