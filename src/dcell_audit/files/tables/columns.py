"""A table's columns: lists of Python values, pyarrow columns, or `NumbersFromText`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array

_NUMPY_TYPES = {"double": "f8", "float": "f4", "int64": "i8", "int32": "i4"}


@dataclass(frozen=True)
class NumbersFromText:
    """A column that was parsed as numbers. Its text, which an id needs, is parsed on demand."""

    numbers: Any
    text: Callable[[], Any]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, rows: slice) -> "NumbersFromText":
        return NumbersFromText(self.numbers[rows], lambda: self.text()[rows])

    def to_pylist(self) -> list[Any]:
        return list(self.text().to_pylist())


def plain_numbers(column: Any) -> tuple[Array, Array] | None:
    """The rows that are not blank and their values, unless a cell needs tidying."""
    try:
        if isinstance(column, list):
            return _of_list(column)
        return _of_arrow(column.numbers if isinstance(column, NumbersFromText) else column)
    except (ValueError, TypeError, OverflowError, NotImplementedError):
        return None


def _of_list(column: list[Any]) -> tuple[Array, Array]:
    values = np.fromiter(column, np.float64, len(column))  # None becomes NaN
    present = ~np.isnan(values)
    if not present.all() and column.count(None) != len(column) - present.sum():
        present = np.array([cell is not None for cell in column])
    return present.nonzero()[0], values[present]


def _of_arrow(column: Any) -> tuple[Array, Array]:
    """From Arrow's buffers: its own conversions import pandas or `pyarrow.compute`, both slow."""
    if str(column.type) not in _NUMPY_TYPES:
        column = column.cast("float64")
    values, present = np.empty(len(column)), np.ones(len(column), bool)
    start = 0
    for chunk in filter(len, column.chunks):
        bitmap, data = chunk.buffers()
        own = slice(chunk.offset, chunk.offset + len(chunk))
        place = slice(start, start := start + len(chunk))
        values[place] = np.frombuffer(data, _NUMPY_TYPES[str(column.type)], own.stop)[own]
        if chunk.null_count:
            present[place] = np.unpackbits(np.frombuffer(bitmap, "u1"), bitorder="little")[own]
    return present.nonzero()[0], values[present] if column.null_count else values
