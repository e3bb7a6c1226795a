"""Collect Group-DRO batches into passes, and write each pass when it ends."""

from collections import Counter
from pathlib import Path

import numpy as np

from dcell_audit.capture import files
from dcell_audit.core.arrays import Array
from dcell_audit.files.capture_paths import BATCHES, batch_files

Batch = tuple[Array, Array, Array]  # logits, labels, groups


class PassWriter:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder
        self._pass: tuple[int, str] | None = None
        self._batches: list[Batch] = []
        self._next_number = 0
        self._parts: list[Path] = []
        self._training_counts: list[float] | None = None
        self._tested: Counter[int] = Counter()  # samples of each group in the open test pass
        self._last_tested: Counter[int] | None = None
        self._test_is_whole = False

    def add(self, epoch: int, mode: str, batch: Batch, group_counts: list[float] | None) -> None:
        if (epoch, mode) != self._pass:
            self.end_pass()
        elif self._test_is_whole:
            # PEAL tests its best epoch once more at the end. A gap in the numbers parts the two.
            self.end_pass()
            self._next_number += 1
        self._pass = epoch, mode
        self._batches.append(batch)
        if mode == "train" and self._training_counts is None:
            self._training_counts = group_counts
        if mode == "test":
            self._tested.update(batch[2].tolist())
            declared = Counter(dict(enumerate(group_counts or ())))
            self._test_is_whole = self._tested in (declared, self._last_tested)

    def end_pass(self) -> None:
        if not self._batches or self._pass is None:
            return
        if not self._parts and batch_files(self._folder):
            raise FileExistsError(f"{self._folder} already holds another run's batches")
        logits, y, group = map(np.concatenate, zip(*self._batches, strict=True))
        numbers = self._next_number + np.arange(len(self._batches), dtype=np.int32)
        columns = {
            "epoch": np.full(len(y), self._pass[0], np.int32),
            "mode": np.full(len(y), self._pass[1]),
            "batch": numbers.repeat([len(batch[1]) for batch in self._batches]),
            **{f"logit_{index}": column for index, column in enumerate(logits.T)},
            "y": y,
            "group": group,
        }
        path = self._folder / f"batches-{len(self._parts):06d}.parquet"
        self._folder.mkdir(parents=True, exist_ok=True)
        files.write_batches(path, columns, self._training_counts)
        self._parts.append(path)
        self._next_number += len(self._batches)
        self._batches = []
        self._last_tested = self._tested or self._last_tested
        self._tested, self._test_is_whole = Counter(), False

    def join(self) -> None:
        if self._parts:
            files.join_batches(self._parts, self._folder / BATCHES)
        self._parts = []
