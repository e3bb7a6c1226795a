"""A table of text, which each format lays out in its own way."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    note: str = ""

    @classmethod
    def of(
        cls, title: str, columns: Sequence[str], rows: Iterable[Sequence[str]], note: str = ""
    ) -> Self:
        """Without the columns that are empty in every row."""
        rows = list(rows)
        kept = [index for index in range(len(columns)) if any(row[index] for row in rows)]
        cells = tuple(tuple(row[index] for index in kept) for row in rows)
        return cls(title, tuple(columns[index] for index in kept), cells, note)

    def __bool__(self) -> bool:
        return bool(self.rows or self.note)
