"""Users' text, made harmless for each place that it is shown in."""

import re
from collections.abc import Iterable

# Control codes, marks that reorder or break lines, and what UTF-8 or XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>~&$!#]|(?<![^\W_])_|_(?![^\W_])")
# GitHub turns these into mentions, links, references and emoji even when they are escaped.
_GITHUB_ACTIVE = re.compile(r"\S*(?:@\w|#\d|://|www\.|:[\w+-]+:|GH-\d)\S*", re.IGNORECASE)


def printable(text: str) -> str:
    """One line. GitHub Actions reads "##[" as a command anywhere in a line of the log."""
    shown = _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return shown.replace("##[", "##\\[")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def markdown_code(text: str) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if len(fence) > 1 else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def markdown_row(cells: Iterable[str]) -> str:
    """Only in a table does a pipe need a backslash, and there even within a code span."""
    escaped = (cell.replace("|", "\\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"


def markdown_text(text: str) -> str:
    words = [
        markdown_code(word) if _GITHUB_ACTIVE.fullmatch(word) else _MARKDOWN.sub(r"\\\g<0>", word)
        for word in printable(text).split(" ")
    ]
    return " ".join(words)
