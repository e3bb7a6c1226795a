"""Whether a file without a final newline was cut off inside its last number.

Editors and scripts leave that newline out of complete files too, so the number itself must show it.
"""

import re
from statistics import median

from dcell_audit.files.tables.table import Table

_NUMBER_OR_START = re.compile(r"[-+]?(\d*)(?:[.,](\d*))?(?:e[-+]?(\d*))?", re.IGNORECASE)
_NUMBER_OR_TIME = re.compile(r"[-+\d.,:/ etz]*|nan|[-+]?inf", re.IGNORECASE)
_COMPARED_ROWS = 2000  # reaches back past a few epochs, to the last values of a sparse column
_FLOAT32_DIGITS = 9  # a number cut after these has lost nothing
_LUCKY_ZEROS = 2  # one number in a hundred ends in two zeros, which are not written


def ends_inside_a_number(table: Table, column: str) -> bool:
    """`column` is the one that the file's last cell stands in."""
    tail = table.sliced(max(table.rows - _COMPARED_ROWS, 0), table.rows)
    cells = {name: [text or "" for text in tail.texts(name)] for name in tail.columns}
    *above, _ = cells[column]
    last = str(tail.cells(column)[-1] or "").strip()
    if not last or not _NUMBER_OR_START.fullmatch(last) or _names_something_new(cells):
        return False
    others = [text for text in above if text and _NUMBER_OR_START.fullmatch(text)]
    if others:
        return _is_shorter(last, others)
    beside = [texts[-1] for name, texts in cells.items() if name != column]
    fractions = [text for text in beside if "." in text and _NUMBER_OR_START.fullmatch(text)]
    may_be_whole = last == "0.0" and not above  # a true zero, in a row that is the only one
    return _is_unfinished(last) or (not may_be_whole and _has_few_digits(last, fractions))


def _names_something_new(cells: dict[str, list[str]]) -> bool:
    """The row of a run or a sample, which unlike one step of many must not be lost on a guess."""
    labels = [texts for texts in cells.values() if not _NUMBER_OR_TIME.fullmatch(texts[-1])]
    rows = list(zip(*labels, strict=True))
    return bool(rows) and rows[-1] not in rows[:-1]


def _is_shorter(last: str, others: list[str]) -> bool:
    if last in others:
        return False
    if _is_unfinished(last):
        return True
    (whole, fraction, exponent), parts = _parts(last), [_parts(text) for text in others]
    if parts[-1][2]:  # 1.5e-05 was cut to 1.5e-0 or 1.5, a number some powers of ten too large
        return len(exponent) < len(parts[-1][2]) and len(whole) == 1 and whole != "0"
    places = {len(part[1]) for part in parts}
    if places == {0}:  # a count, which only rises
        counts = [int(part[0] or 0) for part in parts]
        return counts == sorted(counts) and counts[0] < counts[-1] > int(whole or 0)
    if len(places) == 1 and len(set(others)) > 3:  # written to a fixed number of places
        return not exponent and len(fraction) < min(min(places), _FLOAT32_DIGITS)
    return _has_few_digits(last, others)


def _is_unfinished(text: str) -> bool:
    return not text[-1].isdigit()


def _has_few_digits(last: str, others: list[str]) -> bool:
    usual = median(map(_digits, others)) if others else 0
    return _digits(last) < min(usual - _LUCKY_ZEROS, _FLOAT32_DIGITS)


def _digits(text: str) -> int:
    whole, fraction, _ = _parts(text)
    return len((whole + fraction).lstrip("0"))


def _parts(text: str) -> tuple[str, ...]:
    """The digits before the decimal mark, after it, and of the exponent."""
    match = _NUMBER_OR_START.fullmatch(text)
    return match.groups("") if match else ("", "", "")
