"""The history records of a `.wandb` file, collected into columns."""

import math
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from typing import Any

from dcell_audit.runs.formats.wandb_records import key_of, messages
from dcell_audit.runs.history import Series
from dcell_audit.runs.metrics import WANDB_STEP
from dcell_audit.runs.vocabulary import Vocabulary

_VALUE_JSON_TAG = b"\x82\x01"  # field 16, length-delimited

Column = dict[int, float]  # by row


class HistoryColumns:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.rows = 0
        self.names: set[str] = set()
        self._vocabulary = vocabulary
        self._columns: dict[str, Column] = defaultdict(dict)
        self._by_key: dict[bytes, Column | None] = {}

    def add(self, history: Any) -> None:
        row, by_key = self.rows, self._by_key
        self.rows += 1
        if history.HasField("step"):
            self._columns[WANDB_STEP][row] = history.step.num
        for item in history.item:
            # An item is a key, which every row repeats, and then a short number. Parsing each as
            # a message would take most of the time.
            key, tag, value = item.partition(_VALUE_JSON_TAG)
            column = by_key[key] if key in by_key else self._column(key, remember=bool(tag))
            if column is not None:
                try:
                    column[row] = float(value[1:])
                except ValueError:
                    if (number := _unusual_value(item)) is not None:
                        column[row] = number

    def series(self) -> dict[str, Series]:
        return {
            name: Series.exact(list(column), list(column.values()))
            for name, column in self._columns.items()
        }

    def _column(self, key: bytes, *, remember: bool) -> Column | None:
        name = item_name(key)
        self.names.add(name)
        column = self._columns[name] if self._vocabulary.metric(name) else None
        if remember:
            self._by_key[key] = column
        return column


@lru_cache(maxsize=4096)
def item_name(encoded: bytes) -> str:
    """The name that the first fields of an item give, even if a later field is cut short."""
    from google.protobuf.message import DecodeError

    item = messages()["Value"]()
    with suppress(DecodeError):
        item.MergeFromString(encoded)
    return key_of(item)


def _unusual_value(encoded: bytes) -> float | None:
    """A value in one of the typed fields, quoted as "Infinity" is, or `null` for NaN."""
    item = messages()["Value"].FromString(encoded)
    for field in ("number", "integer"):
        if item.HasField(field):
            return float(getattr(item, field))
    try:
        return float(item.value_json.strip(b'"'))
    except ValueError:
        is_plot = item.value_json.startswith((b"{", b"["))
        return None if is_plot else math.nan
