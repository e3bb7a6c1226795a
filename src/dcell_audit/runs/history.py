"""Every logged value of a run, by metric and step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.runs.metrics import (
    EPOCH,
    RUNTIME,
    TERMS,
    TIMESTAMP,
    TRAINER_STEP,
    WANDB_STEP,
    is_result,
)

_DAY = 86400


class Series(NamedTuple):
    step: Array  # ascending; a resumed run repeats steps, the latest attempt last
    value: Array
    slack: Array  # how far each value may lie from the one logged, through rounding or bucketing

    @classmethod
    def exact(cls, step: Sequence[int] | Array, value: Sequence[float] | Array) -> "Series":
        return cls(np.asarray(step, np.int64), np.asarray(value, np.float64), np.zeros(len(value)))

    def take(self, index: Array) -> "Series":
        return Series(self.step[index], self.value[index], self.slack[index])

    def sorted(self) -> "Series":
        in_order = (self.step[1:] >= self.step[:-1]).all()
        return self if in_order else self.take(self.step.argsort(kind="stable"))


@dataclass(frozen=True)
class History:
    series: dict[str, Series] = field(default_factory=dict)
    axis: str = "row"  # what the steps count
    started: float | None = None  # Unix time
    seconds: float | None = None
    terms: int | None = None

    def __contains__(self, metric: str) -> bool:
        return metric in self.series

    @property
    def size(self) -> int:
        return sum(len(series.step) for name, series in self.series.items() if is_result(name))

    def aligned(self, *metrics: str) -> list[Series]:
        """The metrics at the steps that logged them all, and equally often."""
        found = [self.series.get(metric, Series.exact([], [])) for metric in metrics]
        if all(np.array_equal(series.step, found[0].step) for series in found[1:]):
            return found
        steps = np.unique(found[0].step)
        counts = [s.step.searchsorted(steps, "right") - s.step.searchsorted(steps) for s in found]
        shared = steps[(np.array(counts) == counts[0]).all(0)]
        return [series.take(np.isin(series.step, shared)) for series in found]

    def at(self, metric: str, step: int) -> list[tuple[float, float]]:
        """Each attempt's value and slack at one step."""
        (series,) = self.aligned(metric)
        here = series.step == step
        return list(zip(series.value[here].tolist(), series.slack[here].tolist(), strict=True))

    def epoch_at(self, step: int) -> int | None:
        if self.axis == EPOCH:
            return step
        epochs = [epoch for epoch, _ in self.at(EPOCH, step) if np.isfinite(epoch)]
        return int(epochs[-1]) if epochs else None


def from_rows(columns: Mapping[str, Series]) -> History:
    """Build a history from columns whose `step` is still the number of the row."""
    finite = {
        name: series.take(np.isfinite(series.value))
        for name, series in columns.items()
        if not is_result(name)
    }
    finite = {name: series for name, series in finite.items() if len(series.step)}
    axes = [name for name in (TRAINER_STEP, WANDB_STEP, EPOCH) if name in finite]
    axis = axes[0] if axes else "row"

    def by_step(series: Series) -> Series:
        if not axes:
            return series
        latest = finite[axis].step.searchsorted(series.step, "right") - 1
        step = finite[axis].value[latest.clip(0)].clip(-(2**40), 2**40).astype(np.int64)
        return series._replace(step=step).sorted()

    kept = {name: s for name, s in columns.items() if is_result(name) or name == EPOCH}
    started = seconds = None
    if clock := finite.get(TIMESTAMP):
        started, seconds = float((clock.value + clock.slack).min()), float(np.ptp(clock.value))
    if runtime := finite.get(RUNTIME):
        claimed = float(runtime.value.max())
        seconds = claimed if seconds is None or claimed < seconds + _DAY else seconds
    return History(
        {name: by_step(series) for name, series in kept.items() if len(series.step)},
        axis,
        started,
        seconds,
        int(finite[TERMS].value[-1]) if TERMS in finite else None,
    )


def chain(attempts: Sequence[History]) -> History:
    """Join the parts of a resumed run, in the order in which they ran."""
    names = {name: None for attempt in attempts for name in attempt.series}
    series = {name: _joined(a.series[name] for a in attempts if name in a) for name in names}
    seconds = [attempt.seconds for attempt in attempts if attempt.seconds is not None]
    axis = max(attempts, key=lambda attempt: attempt.size).axis
    return _with_facts_of(attempts, series, axis, sum(seconds) if seconds else None)


def overlay(views: Sequence[History]) -> History:
    """Join views of the same run, the best first. Later ones only fill steps that it lacks."""
    axis = next((view.axis for view in views if view.size), views[0].axis)
    series: dict[str, Series] = {}
    # Row numbers mean nothing across files.
    for view in [v for v in views if v.axis == axis and v.series][: 1 if axis == "row" else None]:
        for name, extra in view.series.items():
            if known := series.get(name):
                extra = _joined([known, extra.take(~np.isin(extra.step, known.step))])
            series[name] = extra
    seconds = [view.seconds for view in views if view.seconds is not None]
    return _with_facts_of(views, series, axis, max(seconds, default=None))


def _joined(pieces: Iterable[Series]) -> Series:
    return Series(*map(np.concatenate, zip(*pieces, strict=True))).sorted()


def _with_facts_of(
    histories: Sequence[History], series: dict[str, Series], axis: str, seconds: float | None
) -> History:
    started = min((h.started for h in histories if h.started is not None), default=None)
    terms = next((h.terms for h in histories if h.terms is not None), None)
    return History(series, axis, started, seconds, terms)
