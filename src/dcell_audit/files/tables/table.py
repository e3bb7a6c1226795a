"""A table in memory, whatever file it came from."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files import limits
from dcell_audit.files.tables.cells import CellError, parse_numbers, tidy
from dcell_audit.files.tables.columns import plain_numbers

Accepts = Callable[[list[str]], bool]  # says whether these column names are the header sought
Wanted = Callable[[str], object]  # says whether a column is worth reading


class Unopenable(ValueError):
    """The file cannot be opened as what its name says, so nobody can tell which table it holds."""


def column_name(cell: object) -> str:
    return " ".join(str(cell).lstrip("\ufeff").split())  # joined files keep each one's BOM


def wanted_columns(names: list[str], wanted: Wanted) -> dict[str, int]:
    """The position of each wanted column under this header."""
    limits.check(len(names), limits.TABLE_COLUMNS, "columns")
    for name, count in Counter(filter(wanted, names)).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}: keep one")
    return {name: position for position, name in enumerate(names) if wanted(name)}


@dataclass(frozen=True)
class Table:
    columns: dict[str, Any]  # by name as written: of the kinds in `columns.py`
    rows: int
    comma_is_decimal: bool = False
    cut: bool = False  # the file ends inside a row, which is left out
    restarts: tuple[int, ...] = ()  # the first row (from 0) under each repeat of the header

    def texts(self, name: str) -> list[str | None]:
        return [tidy(cell) for cell in self.cells(name)]

    def cells(self, name: str) -> list[Any]:
        column = self.columns[name]
        return column if isinstance(column, list) else column.to_pylist()

    def sliced(self, start: int, stop: int) -> "Table":
        """The rows from `start` to before `stop`."""
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        restarts = tuple(row - start for row in self.restarts if start < row < stop)
        return replace(self, columns=columns, rows=stop - start, restarts=restarts)

    def numbers(self, name: str, *, whole: bool = False) -> tuple[Array, Array]:
        """The rows in which the column is not blank, and its values there."""
        plain = plain_numbers(self.columns[name])
        if plain is not None and not (whole and (plain[1] != np.floor(plain[1])).any()):
            return plain
        filled = {row: text for row, text in enumerate(self.texts(name)) if text is not None}
        rows = list(filled)
        try:
            values = parse_numbers(
                list(filled.values()), whole=whole, comma_is_decimal=self.comma_is_decimal
            )
        except CellError as error:
            raise ValueError(
                f"column {name!r}, data row {rows[error.index] + 1}: {error}"
            ) from None
        return np.array(rows, np.int64), np.array(values, np.float64)
