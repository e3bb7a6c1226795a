"""Training that a run's logs do not show."""

from collections.abc import Sequence

import numpy as np

from dcell_audit.runs.history import ROW, History
from dcell_audit.runs.metrics import EPOCH, WANDB_STEP, follows_training, is_training
from dcell_audit.runs.model import Part

# A sampled export may by chance begin this many of its widest intervals late: e^-3n for n rows.
_SAMPLED = 3
# W&B's own step also counts rows without a loss, such as the model's size or a plot.
_SETUP_ROWS = 10


def with_gaps(parts: Sequence[Part]) -> list[Part]:
    """The parts, with one more wherever a part begins later than the steps before it explain."""
    filled, reached = [], -1
    for part in parts:
        history, span = part.history, part.history.span
        if span and history.axis != ROW:
            if (first := _late_start(history, reached)) is not None:
                filled.append(Part(missing_steps=(reached + 1, first - 1)))
            reached = max(reached, span[1])
        filled.append(part)
    return filled


def _late_start(history: History, reached: int) -> int | None:
    names = [name for name in history.series if is_training(name) and "loss" in name]
    names = names or [name for name in history.series if follows_training(name)]
    if not names:
        return None
    steps = np.unique(max((history.series[name].step for name in names), key=len))
    first = min(int(history.series[name].step[0]) for name in names)
    intervals = np.diff(steps)
    if not len(intervals):  # one value shows no rhythm, but an epoch past the first is late
        epochs = history.series.get(EPOCH)
        is_late = reached < 0 and history.trains and epochs is not None and epochs.value[0] > 0
        return first if is_late else None
    is_regular = np.ptp(intervals) <= intervals.min()
    allowed = intervals.max() * (1 if is_regular else _SAMPLED)
    allowed += _SETUP_ROWS * (history.axis == WANDB_STEP)
    # A count may start at 0 or 1, and a part may have run on for an interval after its last row.
    return first if first > (allowed if reached < 0 else reached + 2 * allowed) else None
