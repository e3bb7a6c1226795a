"""CSV and its relatives. The header is found by its names, which also gives the separator."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dcell_audit.files import limits
from dcell_audit.files.tables.table import Accepts, Table, Wanted, column_name

_SEPARATORS = ",;\t|"
_HEADER_LINES = 30


@dataclass(frozen=True)
class Delimited:
    path: Path
    names: list[str]
    separator: str
    skipped_lines: int

    @classmethod
    def find(cls, path: Path, accepts: Accepts) -> "Delimited | None":
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number in range(_HEADER_LINES):
                line = file.readline(limits.MIB)
                for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
                    names = _split(line, separator)
                    if accepts(names):
                        return cls(path, names, separator, number + 1)
        return None

    def read(self, wanted: Wanted) -> Table:
        import pyarrow

        picked = {str(index): name for index, name in enumerate(self.names) if wanted(name)}
        cut = False
        try:
            table = self._parse(str(self.path), self.skipped_lines, picked)
        except pyarrow.ArrowInvalid:
            squared, cut = self._squared()
            table = self._parse(pyarrow.BufferReader(squared), 1, picked)
        columns = dict(zip(picked.values(), table.columns, strict=False))
        return Table(columns, table.num_rows, comma_is_decimal=self.separator == ";", cut=cut)

    def _parse(self, source: Any, skip: int, picked: dict[str, str]) -> Any:
        from pyarrow import csv as arrow_csv

        positions = [str(index) for index in range(len(self.names))]
        return arrow_csv.read_csv(
            source,
            arrow_csv.ReadOptions(
                skip_rows=skip, column_names=positions, block_size=4 * limits.MIB
            ),
            arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                include_columns=list(picked),
                column_types=dict.fromkeys(picked, "string"),  # or the id 014e5678 is a number
                null_values=[""],
                strings_can_be_null=True,
            ),
        )

    def _squared(self) -> tuple[bytes, bool]:
        """The table with short rows padded, and whether its last row was cut off."""
        text = self.path.read_text(encoding="utf-8-sig")
        width, body = len(self.names), text.split("\n", self.skipped_lines)[self.skipped_lines :]
        reader = csv.reader(io.StringIO("".join(body).rstrip("\0")), delimiter=self.separator)
        rows = []
        for row in reader:
            if any(cell.strip() for cell in row[width:]):
                line = reader.line_num + self.skipped_lines
                raise ValueError(
                    f"line {line} has {len(row)} cells under {width} column names: "
                    f"quote cells that hold {self.separator!r}"
                )
            rows.append(row[:width])
        cut = bool(rows) and len(rows[-1]) < width and not text.endswith("\n")
        limits.check(len(rows) * width, limits.TABLE_CELLS, "cells")
        squared = io.StringIO()
        writer = csv.writer(squared, delimiter=self.separator)
        writer.writerow(range(width))
        writer.writerows(row + [""] * (width - len(row)) for row in rows[: len(rows) - cut])
        return squared.getvalue().encode(), cut


def _split(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []
    return [column_name(cell) for cell in cells]
