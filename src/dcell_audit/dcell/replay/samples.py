"""Validation samples, and the tables that hold them."""

import hashlib
import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import count, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files.tables.files import find_table, read_table

_GENE_COLUMN = re.compile(r"genes?[ _-]?(\d*|[a-z])", re.IGNORECASE)
_NO_GENE = {"NA", "N/A", "NAN", "NONE", "-"}


@dataclass(frozen=True)
class Samples:
    names: list[str]  # the distinct genes, in upper case
    gene: Array  # the deleted genes of all samples, as indices into `names`
    sample: Array  # the sample of each of those
    target: Array  # float32, as the trainer holds them
    looks_sorted: bool  # as a table does that someone re-sorted

    @cached_property
    def digest(self) -> str:
        arrays = b"".join(part.tobytes() for part in (self.gene, self.sample, self.target))
        return hashlib.sha256(";".join(self.names).encode() + arrays).hexdigest()


def make_samples(genes: Iterable[list[str]], targets: Array, *, ordered: bool) -> Samples:
    """`ordered` says that the source fixes the order, so that nobody can have changed it."""
    if not len(targets):
        raise ValueError("holds no samples")
    codes: dict[str, int] = defaultdict(count().__next__)
    gene, sizes, firsts = array("i"), [], []
    for names in genes:
        gene.extend(map(codes.__getitem__, names))
        sizes.append(len(names))
        firsts.append(names[0] if names else "")
    is_sorted = not ordered and (_is_monotonic(firsts) or _is_monotonic(targets.tolist()))
    sample = np.arange(len(sizes)).repeat(sizes)
    return Samples(list(codes), np.array(gene), sample, targets.astype(np.float32), is_sorted)


def read_sample_table(path: Path) -> Samples:
    file = find_table(
        path, lambda names: any(map(_is_genes, names)) and any(map(_is_target, names))
    )
    if file is None:
        raise ValueError("has no header with the columns 'genes' and 'target' (as UTF-8 text)")
    table = read_table(file, lambda name: _is_genes(name) or _is_target(name))
    if table.cut:
        raise ValueError("its last row is incomplete")
    columns = [_gene_texts(table.cells(name)) for name in table.columns if _is_genes(name)]
    texts = [" ".join(cells) for cells in zip(*columns, strict=True)]
    rows, targets = table.numbers(next(filter(_is_target, table.columns)))
    known = np.zeros(table.rows, bool)
    known[rows[np.isfinite(targets)]] = True
    for row in np.flatnonzero(~known).tolist():
        if genes := _gene_names(texts[row]):
            raise ValueError(
                f"data row {row + 1} ({';'.join(genes[:5])}) has no finite target; "
                "leaving it out would shift every later batch"
            )
    kept = (_gene_names(texts[row]) for row in np.flatnonzero(known).tolist())
    return make_samples(kept, targets[np.isfinite(targets)], ordered=False)


def _is_genes(name: str) -> bool:
    return bool(_GENE_COLUMN.fullmatch(name))


def _is_target(name: str) -> bool:
    return name.lower() == "target"


def _gene_texts(cells: list[Any]) -> list[str]:
    return [" ".join(cell) if isinstance(cell, list) else str(cell or "") for cell in cells]


def _gene_names(text: str) -> list[str]:
    names = text.upper().replace(";", " ").replace(",", " ").replace("|", " ").split()
    return names if _NO_GENE.isdisjoint(names) else [n for n in names if n not in _NO_GENE]


def _is_monotonic(values: list[Any]) -> bool:
    return all(a <= b for a, b in pairwise(values)) or all(a >= b for a, b in pairwise(values))
