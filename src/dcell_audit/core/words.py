"""Numbers, dates and lists as messages give them."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime


def listed(items: Iterable[str], joiner: str = "or") -> str:
    """As in a sentence: a, b or c."""
    *leading, last = list(items) or [""]
    return f"{', '.join(leading)} {joiner} {last}" if leading else last


def percent(fraction: float) -> str:
    """Two significant digits and no exponent: 0.00005%, 1.2%, 20%."""
    return f"{float(f'{100 * fraction:.2g}'):.12f}".rstrip("0").rstrip(".") + "%"


def day(unix_time: float | None) -> str | None:
    """The date in UTC, as YYYY-MM-DD."""
    with suppress(ValueError, OverflowError, OSError):
        return f"{datetime.fromtimestamp(unix_time, UTC):%Y-%m-%d}" if unix_time else None
    return None


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
