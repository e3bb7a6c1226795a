"""Every logged value of one part of a run, by metric and step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dcell_audit.core.arrays import Array, distinct
from dcell_audit.runs.metrics import EPOCH, follows_training, is_result, is_training

ROW = "row"  # the axis of a table that has no step


class Series(NamedTuple):
    step: Array  # ascending in a history; a step may repeat
    value: Array
    slack: Array  # how far each value may lie from the one logged, through rounding or bucketing

    @classmethod
    def exact(cls, step: Sequence[int] | Array, value: Sequence[float] | Array) -> "Series":
        return cls(np.asarray(step, np.int64), np.asarray(value, np.float64), np.zeros(len(value)))

    @classmethod
    def joined(cls, pieces: Iterable["Series"]) -> "Series":
        return cls(*map(np.concatenate, zip(*pieces, strict=True))).sorted()

    def take(self, index: Array | slice) -> "Series":
        return Series(self.step[index], self.value[index], self.slack[index])

    def sorted(self) -> "Series":
        in_order = (self.step[1:] >= self.step[:-1]).all()
        return self if in_order else self.take(self.step.argsort(kind="stable"))


@dataclass(frozen=True)
class History:
    series: dict[str, Series] = field(default_factory=dict)
    axis: str = ROW  # what the steps count
    started: float | None = None  # Unix time
    ended: float | None = None

    def __contains__(self, metric: str) -> bool:
        return metric in self.series

    @cached_property
    def size(self) -> int:
        return sum(len(series.step) for name, series in self.series.items() if is_result(name))

    @property
    def trains(self) -> bool:
        return any(map(is_training, self.series))

    @cached_property
    def span(self) -> tuple[int, int] | None:
        """The first and last step with a result."""
        own = [s.step for name, s in self.series.items() if follows_training(name)]
        own = own or [s.step for name, s in self.series.items() if is_result(name)]
        return (int(min(s[0] for s in own)), int(max(s[-1] for s in own))) if own else None

    def aligned(self, *metrics: str) -> list[Series]:
        """The metrics at the steps that logged them all, and equally often."""
        found = [self.series.get(metric, Series.exact([], [])) for metric in metrics]
        if all(np.array_equal(series.step, found[0].step) for series in found[1:]):
            return found
        if not all(len(series.step) for series in found):
            return [series.take(slice(0)) for series in found]
        steps = distinct(found[0].step)
        counts = [s.step.searchsorted(steps, "right") - s.step.searchsorted(steps) for s in found]
        shared = steps[(np.array(counts) == counts[0]).all(0)]
        return [series.take(np.isin(series.step, shared)) for series in found]

    def at(self, metric: str, step: int) -> list[tuple[float, float]]:
        """Each value that was logged at one step, with its slack."""
        (series,) = self.aligned(metric)
        here = slice(*series.step.searchsorted([step, step + 1]))
        return list(zip(series.value[here].tolist(), series.slack[here].tolist(), strict=True))

    def epoch_at(self, step: int) -> int | None:
        """The epoch of the validation that was logged at a step."""
        if self.axis == EPOCH or self.validates_by_epoch:
            return step
        epochs = [epoch for epoch, _ in self.at(EPOCH, step) if np.isfinite(epoch)]
        return int(epochs[-1]) if epochs else None

    @cached_property
    def validates_by_epoch(self) -> bool:
        """Whether validations are logged under their epoch's number, as `log("step", ...)` does."""
        steps = [s.step for name, s in self.series.items() if name.startswith("val/")]
        if not steps or not self.span or (np.diff(steps[0]) > 1).any():
            return False
        is_start = len(steps[0]) > 1 or steps[0][0] == 0
        return bool(is_start and steps[0][-1] + 1 < self.span[1] and self.trains)


def chain(histories: Sequence[History]) -> History:
    """The parts of a run as one history, for its curves and scores."""
    if len(histories) == 1:
        return histories[0]
    axis = max(histories, key=lambda history: history.size).axis
    own = [history for history in histories if history.axis == axis]
    names = dict.fromkeys(name for history in own for name in history.series)
    series = {name: Series.joined(h.series[name] for h in own if name in h) for name in names}
    return History(series, axis, *time_span(histories))


def time_span(histories: Sequence[History]) -> tuple[float | None, float | None]:
    started = min((h.started for h in histories if h.started), default=None)
    return started, max((h.ended for h in histories if h.ended), default=None)
