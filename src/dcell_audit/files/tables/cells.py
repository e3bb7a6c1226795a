"""Numbers and flags as spreadsheets and people spell them."""

import re
from collections.abc import Sequence

_BLANK = {"", "-", "na", "n/a", "#n/a", "<na>", "null", "none"}
_NOT_A_NUMBER = {"#num!", "#div/0!"}
_FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "on", "1", "1.0", "wahr", "vrai"], True),
    **dict.fromkeys(["false", "f", "no", "n", "off", "0", "0.0", "falsch", "faux"], False),
}
_TIDY = str.maketrans({"\u2212": "-", **dict.fromkeys(" \u00a0\u202f'\u2019")})
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ".,"}


class CellError(ValueError):
    def __init__(self, index: int, cause: str) -> None:
        super().__init__(cause)
        self.index = index


def tidy(cell: object) -> str | None:
    """The cell's text, or None where it is blank."""
    text = "" if cell is None else str(cell).strip()
    return None if text.lower() in _BLANK else text


def parse_flag(text: str) -> bool:
    try:
        return _FLAGS[text.lower()]
    except KeyError:
        raise ValueError(f"{text!r} is neither true nor false") from None


def parse_numbers(texts: Sequence[str], *, whole: bool, comma_is_decimal: bool) -> list[float]:
    """Read a column, whose cells together say which mark is the decimal one.

    `whole` says that the column counts something. `comma_is_decimal` settles a column in which
    every comma could also group thousands.
    """
    cells = [text.translate(_TIDY) for text in texts]
    grouping = _grouping_mark(cells, whole, comma_is_decimal)
    decimal = "," if grouping == "." else "."
    numbers = []
    for index, cell in enumerate(cells):
        integer, _, fraction = cell.partition(decimal)
        if _GROUPED[grouping].fullmatch(integer):
            integer = integer.replace(grouping, "")
        plain = f"{integer}.{fraction}" if fraction else integer
        try:
            if cell.lower() in _NOT_A_NUMBER:
                numbers.append(float("nan"))
            else:
                numbers.append(float(plain[:-1]) / 100 if plain.endswith("%") else float(plain))
        except ValueError:
            raise CellError(index, f"{texts[index]!r} is not a number") from None
    return numbers


def _grouping_mark(cells: list[str], whole: bool, comma_is_decimal: bool) -> str:
    for cell in cells:
        if "," in cell and "." in cell:
            return "." if cell.rindex(",") > cell.rindex(".") else ","
    for mark, other in (",.", ".,"):
        marked = [cell for cell in cells if mark in cell]
        if not marked:
            continue
        if not all(map(_GROUPED[mark].fullmatch, marked)):
            return other
        if whole:
            only_zeros = len(marked) == len(cells) and all(cell.endswith("000") for cell in marked)
            return other if only_zeros else mark
        if mark == "," and any("." in cell for cell in cells):
            return mark
        if mark == "," and not comma_is_decimal:
            cause = f"{marked[0]!r} may have a decimal comma or group thousands: write it plainly"
            raise CellError(cells.index(marked[0]), cause)
        return other
    return ","
