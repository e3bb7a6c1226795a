"""CSV and its relatives. The header is found by its names, which also gives the separator."""

import csv
import io
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from dcell_audit.files import limits
from dcell_audit.files.tables import unpacking
from dcell_audit.files.tables.columns import NumbersFromText, plain_numbers
from dcell_audit.files.tables.grid import HEADER_ROWS, Grid
from dcell_audit.files.tables.last_row import ends_inside_a_number
from dcell_audit.files.tables.table import Accepts, Table, Wanted, column_name, wanted_columns

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Delimited:
    path: Path
    names: list[str]  # those of the first header; a later one may add more
    separator: str
    skipped_lines: int
    sheet: None = None

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "list[Delimited]":
        lines = io.StringIO(unpacking.head_text(path), newline=None)
        for number, line in enumerate(islice(lines, HEADER_ROWS), 1):
            for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                names = _split(line, separator)
                if accepts(names):
                    return [cls(path, names, separator, number)]
        return []

    def read(self, wanted: Wanted) -> Table:
        data = unpacking.contents(self.path).rstrip(b"\0")  # a crash can leave zeros at the end
        table, last_cell, too_short = self._read_regular(data, wanted) or self._read_rows(
            data, wanted
        )
        table = replace(table, comma_is_decimal=self.separator == ";")
        if not table.rows or data.endswith((b"\n", b"\r")):
            return table
        if too_short or (last_cell in table.columns and ends_inside_a_number(table, last_cell)):
            return replace(table.sliced(0, table.rows - 1), cut=True)
        return table

    def _read_regular(self, data: bytes, wanted: Wanted) -> tuple[Table, str, bool] | None:
        """The quick way, for one header over rows of its width. Returns as `_read_rows` does."""
        from pyarrow import ArrowInvalid

        picked = wanted_columns(self.names, wanted)
        texts = cache(lambda: self._parse(data, picked, "string"))

        def text(name: str) -> Any:
            return texts()[name]

        try:
            numbers = self._parse(data, picked, "float64")
            columns: dict[str, Any] = {
                n: NumbersFromText(numbers[n], partial(text, n)) for n in picked
            }
        except ArrowInvalid:
            try:
                columns = texts()
            except ArrowInvalid:
                return None
        # A second header would put a name into every column.
        rows = next((len(column) for column in columns.values() if plain_numbers(column)), None)
        return None if rows is None else (Table(columns, rows), self.names[-1], False)

    def _parse(self, data: bytes, picked: dict[str, int], kind: str) -> dict[str, Any]:
        import pyarrow
        from pyarrow import csv as arrow_csv

        positions = [str(at) for at in picked.values()]
        parsed = arrow_csv.read_csv(
            pyarrow.BufferReader(data),
            arrow_csv.ReadOptions(
                skip_rows=self.skipped_lines,
                column_names=[str(at) for at in range(len(self.names))],
                block_size=2 * limits.MIB,
            ),
            arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=b'"' in data),
            arrow_csv.ConvertOptions(
                include_columns=positions,
                column_types=dict.fromkeys(positions, kind),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        limits.check(parsed.num_rows * len(picked), limits.TABLE_CELLS, "cells")
        return dict(zip(picked, parsed.columns, strict=False))

    def _read_rows(self, data: bytes, wanted: Wanted) -> tuple[Table, str, bool]:
        """The table, the column of its last cell, and whether only its last row is short."""
        lines = io.StringIO(unpacking.as_text(data), newline=None)
        reader = csv.reader(islice(lines, self.skipped_lines, None), delimiter=self.separator)
        grid = Grid(self.names, wanted)
        last_cell, is_short, short_rows = "", False, 0
        for row in grid.data_rows(filter(None, reader)):
            width = len(grid.names)
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise ValueError(
                    f"line {reader.line_num + self.skipped_lines} has {len(row)} cells under "
                    f"{width} column names: quote cells that hold {self.separator!r}"
                )
            last_cell, is_short = grid.names[min(len(row), width) - 1], len(row) < width
            short_rows += is_short
        return grid.table(), last_cell, is_short and short_rows == 1


def _split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [column_name(cell) for cell in cells]
