"""Rows of cells under a header, which may come again further down, also with other columns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from dcell_audit.files import limits
from dcell_audit.files.tables.table import Table, Wanted, column_name, wanted_columns

HEADER_ROWS = 30  # a title and some notes may stand above the header

Row = Sequence[Any]


class Grid:
    """Collects the wanted columns row by row."""

    def __init__(self, names: list[str], wanted: Wanted) -> None:
        self.names = names  # of the latest header
        self._wanted = wanted
        self._known = {name.lower() for name in names if name}
        self._blocks: list[tuple[dict[str, int], list[Row]]] = [(wanted_columns(names, wanted), [])]
        self._cells = 0

    def data_rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Takes in each row, and yields those that are no header."""
        for row in rows:
            if self._is_header(row):
                self.names = [column_name(cell) for cell in row]
                self._blocks.append((wanted_columns(self.names, self._wanted), []))
                continue
            self._cells += len(self.names)
            limits.check(self._cells, limits.TABLE_CELLS, "cells")
            self._blocks[-1][1].append(row)
            yield row

    def table(self) -> Table:
        columns: dict[str, list[Any]] = {n: [] for places, _ in self._blocks for n in places}
        total = sum(len(rows) for _, rows in self._blocks)
        limits.check(total * len(columns), limits.TABLE_CELLS, "cells")
        starts, count = [], 0
        for places, rows in self._blocks:
            for name, column in columns.items():
                at = places.get(name, limits.TABLE_COLUMNS)
                column += [row[at] if at < len(row) and row[at] != "" else None for row in rows]
            starts.append(count)
            count += len(rows)
        return Table(columns, total, restarts=tuple(sorted(set(starts) - {0, total})))

    def _is_header(self, row: Row) -> bool:
        """A row without a number, in which two cells repeat names of the first header."""
        for cell in row:
            if cell != "":
                with suppress(ValueError, TypeError):
                    float(cell)
                    return False
        return len(self._known.intersection(column_name(cell).lower() for cell in row)) >= 2
