"""Dates as spreadsheets and people spell them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta

_SPREADSHEET_DAY_ZERO = datetime(1899, 12, 30, tzinfo=UTC)
_NUMERIC_DATE = re.compile(r"(\d{1,2})([-/.])(\d{1,2})\2\d{2,4}\b")


def read_dates(texts: Sequence[str]) -> list[set[float]]:
    """Each cell's possible Unix times: none if it is no date, two if day and month may swap.

    A cell whose day is past 12 settles the order for its whole column.
    """
    orders = {False, True}
    for match in filter(None, map(_NUMERIC_DATE.match, texts)):
        if int(match[1]) > 12 or match[2] == ".":
            orders.discard(False)
        elif int(match[3]) > 12:
            orders.discard(True)
    return [_readings(text, orders or {False, True}) for text in texts]


def _readings(text: str, day_first: set[bool]) -> set[float]:
    if not text:
        return set()
    with suppress(ValueError):
        return {_unix(datetime.fromisoformat(text))}
    with suppress(ValueError):
        number = float(text.replace(",", "."))
        if 30_000 < number < 80_000:
            return {_unix(_SPREADSHEET_DAY_ZERO + timedelta(days=number))}
        return {number / scale for scale in (1, 1e3, 1e6, 1e9) if 1e9 < number / scale < 1e10}

    from dateutil import parser

    readings = set()
    for order in day_first if _NUMERIC_DATE.match(text) else {False}:
        with suppress(ValueError, OverflowError):
            moment = parser.parse(text, default=datetime.min, dayfirst=order, ignoretz=True)
            if moment.year > datetime.min.year:
                readings.add(_unix(moment))
    return readings


def _unix(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
