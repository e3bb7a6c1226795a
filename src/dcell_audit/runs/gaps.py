"""Training that a run's logs do not show."""

from collections.abc import Callable, Sequence

import numpy as np

from dcell_audit.core.arrays import Array, distinct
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
        if span and (last := _blank_end(history, span[1])) is not None:
            filled.append(Part(missing_steps=(span[1] + 1, last)))
    return filled


def _late_start(history: History, reached: int) -> int | None:
    training, validation = (_steps(history, kind) for kind in (_is_training_loss, _is_validation))
    steps = training if len(training) else validation
    if not len(steps):
        return None
    first = int(steps[0])
    if _is_late(history, steps, reached):
        return first
    # A resume within one logging interval shows only in the validations that are missing.
    if len(training) and len(validation) > 1 and not history.validates_by_epoch:
        first = min(first, int(validation[0]))
        if first > reached + _interval(history, validation) and _is_late(
            history, validation, reached
        ):
            return first
    # One value shows no rhythm, but an epoch past the first is late.
    epochs = history.series.get(EPOCH)
    is_late = len(training) == 1 and reached < 0 and epochs is not None and epochs.value[0] > 0
    return first if is_late else None


def _is_late(history: History, steps: Array, reached: int) -> bool:
    if len(steps) < 2:
        return False
    allowed = _interval(history, steps)
    # A count may start at 0 or 1, and a part may have run on for an interval after its last row.
    return bool(steps[0] > (allowed if reached < 0 else reached + 2 * allowed))


def _blank_end(history: History, last: int) -> int | None:
    """The last step, if epochs go on well past the last loss. pandas saves NaN as a blank."""
    epochs = history.series.get(EPOCH)
    if epochs is None or history.axis == EPOCH or epochs.step[-1] <= last:
        return None
    steps = max((_steps(history, kind) for kind in (_is_training_loss, _is_validation)), key=len)
    allowed = 2 * _interval(history, steps) if len(steps) > 1 else last + 1
    return int(epochs.step[-1]) if epochs.step[-1] > last + allowed else None


def _interval(history: History, steps: Array) -> int:
    """The most steps that can pass without one of these being logged."""
    intervals = np.diff(steps)
    is_regular = np.ptp(intervals) <= intervals.min()
    widest = int(intervals.max()) * (1 if is_regular else _SAMPLED)
    return widest + _SETUP_ROWS * (history.axis == WANDB_STEP)


def _steps(history: History, kind: Callable[[str], bool]) -> Array:
    """The distinct steps of the metric of this kind that was logged most often."""
    own = (series.step for name, series in history.series.items() if kind(name))
    return distinct(max(own, key=len, default=np.empty(0, np.int64)))


def _is_training_loss(metric: str) -> bool:
    return is_training(metric) and "loss" in metric


def _is_validation(metric: str) -> bool:
    return follows_training(metric) and not is_training(metric)
