"""What `--data` offers: each table, and each split of each dataset folder."""

import random
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from dcell_audit.core.errors import reading
from dcell_audit.dcell.replay import dataset
from dcell_audit.dcell.replay.samples import Samples, read_sample_table


@dataclass(frozen=True)
class Split:
    path: Path  # a table, or a dataset's index file
    size: int
    changed: tuple[int, int]  # so that a long-lived worker does not serve an edited file stale

    @property
    def in_dataset(self) -> bool:
        return _is_index(self.path)

    def samples(self) -> Samples:
        return _read(self.path, self.changed)

    def training_samples(self, most: int) -> Samples:
        """A random draw from a dataset's training split. A table has only its one set of rows."""
        if not self.in_dataset:
            return self.samples()
        with reading(self.path):
            indices = dataset.split_indices(self.path, "train")
            drawn = random.Random(0).sample(indices, min(most, len(indices)))
            return dataset.read_records(self.path, sorted(drawn)) if drawn else self.samples()


def find_splits(path: Path) -> list[Split]:
    with reading(path):
        files = dataset.index_files(path) if path.is_dir() else [path]
    return [_split(file) for file in files]


def _split(path: Path) -> Split:
    with reading(path):
        changed = path.stat().st_mtime_ns, path.stat().st_size
        rows = (
            dataset.split_indices(path, "val") if _is_index(path) else _read(path, changed).target
        )
    return Split(path, len(rows), changed)


def _is_index(path: Path) -> bool:
    return path.suffix == ".json"


@lru_cache(maxsize=8)
def _read(path: Path, _changed: tuple[int, int]) -> Samples:
    with reading(path):
        if _is_index(path):
            return dataset.read_records(path, dataset.split_indices(path, "val"))
        return read_sample_table(path)
