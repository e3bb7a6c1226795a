"""Cut a Group-DRO run's recorded samples into passes, and average each batch by group."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.group_dro.groups import GROUPS

_IGNORED_LABEL = -100  # torch's cross-entropy gives it a loss of 0


@dataclass(frozen=True)
class Pass:
    """One pass over a data loader. The arrays are [batches, groups]."""

    mode: str
    epoch: int
    loss: Array
    accuracy: Array
    count: Array

    @property
    def batches(self) -> int:
        return len(self.count)

    def group_counts(self) -> list[float]:
        return [float(total) for total in self.count.sum(0, np.float64)]


def whole_passes(columns: dict[str, Array]) -> Iterator[Pass]:
    """By mode, then by epoch. A mode's last pass is left out if it is shorter than all before."""
    for name, most in [("group", len(GROUPS)), ("y", columns["logits"].shape[1])]:
        values = columns[name]
        stray = ((values < 0) | (values >= most)) & ((values != _IGNORED_LABEL) | (name != "y"))
        if stray.any():
            raise ValueError(f"its column {name!r} must be 0 to {most - 1}, not {values[stray][0]}")
    passes = (_averaged(columns, rows) for rows in _rows_of_passes(columns))
    for _, own in groupby(passes, lambda one: one.mode):
        *earlier, last = own
        yield from earlier
        if last.batches >= min((one.batches for one in earlier), default=0):
            yield last


def _rows_of_passes(columns: dict[str, Array]) -> Iterator[Array]:
    order = np.lexsort((columns["batch"], columns["epoch"], columns["mode"]))
    mode, epoch, batch = (columns[name][order] for name in ("mode", "epoch", "batch"))
    is_new = (mode[1:] != mode[:-1]) | (epoch[1:] != epoch[:-1])
    # PEAL tests the best epoch once more at the end, under that epoch's number. A jump in the
    # batch numbers shows that; without one, it shows in more samples than the first test had.
    is_new |= (np.diff(batch) > 1) & (mode[1:] == "test")
    test_size = None
    for rows in filter(len, np.split(order, np.flatnonzero(is_new) + 1)):
        if columns["mode"][rows[0]] == "test":
            test_size = test_size or len(rows)
            yield from _split_repeat(rows, columns["batch"], test_size)
        else:
            yield rows


def _split_repeat(rows: Array, batch: Array, size: int) -> list[Array]:
    """Two passes, if `rows` hold more than one of `size` samples."""
    if len(rows) <= size:
        return [rows]
    # Where each pass numbers its batches anew, only the order in the file keeps them apart.
    as_written = np.split(np.sort(rows), [size])
    in_order = all((np.diff(batch[part]) >= 0).all() for part in as_written)
    first, again = as_written if in_order else np.split(rows, [size])
    ends_a_batch = batch[first[-1]] != batch[again[0]] or batch[first[0]] == batch[again[0]]
    return [first, again] if ends_a_batch else [rows]


def _averaged(columns: dict[str, Array], rows: Array) -> Pass:
    logits, y, group, numbers = (columns[name][rows] for name in ("logits", "y", "group", "batch"))
    batch = np.cumsum(np.diff(numbers, prepend=numbers[0]) != 0)
    cell, cells = batch * len(GROUPS) + group, (batch[-1] + 1) * len(GROUPS)

    def totals(values: Array | None) -> Array:
        return np.bincount(cell, values, cells).reshape(-1, len(GROUPS))

    count = totals(None)
    loss = totals(_cross_entropy(logits, y)) / count.clip(1)
    loss[~np.isfinite(loss).all(1)] = np.nan  # PEAL's matrix product spreads it to every group
    accuracy = totals(logits.argmax(1) == y) / count.clip(1)
    means = (values.astype(np.float32) for values in (loss, accuracy, count))
    return Pass(str(columns["mode"][rows[0]]), int(columns["epoch"][rows[0]]), *means)


def _cross_entropy(logits: Array, y: Array) -> Array:
    """In float32 and in torch's order, so that a very sure prediction costs exactly 0 here too."""
    lowered = logits - logits.max(1, keepdims=True)
    losses = np.log(np.exp(lowered).sum(1)) - lowered[np.arange(len(y)), y.clip(0)]
    return np.where(y == _IGNORED_LABEL, 0, losses)
