"""Turn logged rows into histories, one for each stretch between restarts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.runs.history import ROW, History, Series
from dcell_audit.runs.metrics import (
    AXES,
    RUNTIME,
    TIMESTAMP,
    WANDB_STEP,
    follows_training,
    is_result,
)
from dcell_audit.runs.vocabulary import Vocabulary

_DAY = 86400
# W&B's _runtime stands still while a job is down. Within one process the two clocks agree to
# about a second.
_DOWNTIME_SECONDS = 20
_MOST_ROWS_THAT_RESUME = 10  # a short export may have one row for each requeued job
# Without _runtime, only a pause that no validation could explain shows that a job was down.
_LONG_PAUSE_SECONDS, _LONG_PAUSE_ROWS = 2 * 3600, 50
# Restarts make a few rows step back. If this share does, someone re-sorted the table.
_JUMBLED = 0.3
_FEWEST_TO_JUMBLE = 3
_UNIX_TIMES = (1e9, 1e10)  # 2001 to 2286


@dataclass(frozen=True)
class Rows:
    """Logged values by metric. Each series' `step` is still the number of its row."""

    columns: dict[str, Series]

    @classmethod
    def of(cls, logged: Mapping[str, Series], vocabulary: Vocabulary) -> Self:
        """From columns under their logged names."""
        columns: dict[str, Series] = {}
        sources: dict[str, str] = {}
        metrics = vocabulary.metrics(logged)
        # The longest spelling wins, so "trainer/global_step" goes before a plain "step".
        for name in sorted(metrics, key=len, reverse=True):
            metric, series = metrics[name], logged[name]
            if not is_result(metric):
                series = series.take(np.isfinite(series.value))
            if known := columns.get(metric):  # such as the folds of one log, each with a prefix
                repeated = np.isin(series.step, known.step)
                if is_result(metric) and repeated.any():
                    raise ValueError(f"{sources[metric]!r} and {name!r} are one metric: keep one")
                series = Series.joined([known, series.take(~repeated)])
            if len(series.step):
                columns[metric], sources[metric] = series, name
        return cls(_with_clocks(columns))

    @property
    def axis(self) -> str:
        return next((name for name in AXES if name in self.columns), ROW)

    def in_logged_order(self) -> "Rows":
        """Undo a spreadsheet's sorting, which would look like many restarts."""
        results = [series for name, series in self.columns.items() if follows_training(name)]
        if not results or self.axis == ROW:
            return self
        longest = max(results, key=lambda series: len(series.step))
        back = int((np.diff(self.steps(longest.step)) < 0).sum())
        jumbled = back >= max(_JUMBLED * len(longest.step), _FEWEST_TO_JUMBLE)
        clock = self.columns.get(TIMESTAMP)
        if clock and len(clock.step) >= len(longest.step) and (np.diff(clock.value) < 0).any():
            keys = [self.axis, TIMESTAMP] if jumbled else [TIMESTAMP]
        elif jumbled:
            keys = [WANDB_STEP if WANDB_STEP in self.columns else self.axis]
        else:
            return self
        rows = np.arange(max(series.step[-1] for series in self.columns.values()) + 1)
        place = np.lexsort([self.latest(key, rows) for key in keys]).argsort()
        return Rows({n: s._replace(step=place[s.step]).sorted() for n, s in self.columns.items()})

    def histories(self, starts: Iterable[int] = ()) -> list[tuple[int, History]]:
        """Each stretch with its first row. `starts` are rows known to begin one."""
        steps = {name: self.steps(series.step) for name, series in self.columns.items()}
        firsts = self._first_rows(steps, [*starts, *self._resumes()])
        stretches = []
        for first, end in pairwise([*firsts, np.iinfo(np.int64).max]):
            series = {}
            for name, column in self.columns.items():
                own = slice(*column.step.searchsorted([first, end]))
                if own.start < own.stop:
                    series[name] = column.take(own)._replace(step=steps[name][own])
            stretches.append((first, _history(series, self.axis)))
        return stretches

    def seconds(self, started: float | None = None) -> float | None:
        """How long the job ran. `started` tells how much of `_runtime` was carried over."""
        clock, runtime = self.columns.get(TIMESTAMP), self.columns.get(RUNTIME)
        elapsed = float(np.ptp(clock.value)) if clock else None
        if not runtime:
            return elapsed
        claimed = float(runtime.value[np.append(np.diff(runtime.value) < 0, True)].sum())
        if clock and started:
            carried = float(runtime.value[0] - (clock.value[0] - started))
            claimed -= carried if _DOWNTIME_SECONDS < carried <= runtime.value[0] else 0
        return claimed if elapsed is None or claimed < elapsed + _DAY else elapsed

    def latest(self, metric: str, rows: Array) -> Array:
        """The metric's value in each row, or else in the last row before it that has one."""
        series = self.columns[metric]
        if series.step[-1] + 1 == len(series.step):  # every row has one
            return np.asarray(series.value.take(rows, mode="clip"))
        return np.asarray(series.value[(series.step.searchsorted(rows, "right") - 1).clip(0)])

    def steps(self, rows: Array) -> Array:
        if self.axis == ROW:
            return rows
        return self.latest(self.axis, rows).clip(-(2**40), 2**40).astype(np.int64)

    def _resumes(self) -> list[int]:
        """Rows at which the clocks show a new process."""
        if not (runtime := self.columns.get(RUNTIME)):
            return self._after_long_pauses()
        passed, allowed = np.diff(runtime.value), _DOWNTIME_SECONDS + 2 * runtime.slack.max()
        resumed = passed < -2 * runtime.slack.max() - 1
        if clock := self.columns.get(TIMESTAMP):
            downtime = np.diff(self.latest(TIMESTAMP, runtime.step)) - passed
            resumed |= downtime > allowed + 2 * clock.slack.max()
        if resumed.sum() > max(len(resumed) / 2, _MOST_ROWS_THAT_RESUME):
            return []  # the script logs a timestamp of its own, so the two clocks are unrelated
        return list(runtime.step[1:][resumed].tolist())

    def _after_long_pauses(self) -> list[int]:
        if not (clock := self.columns.get(TIMESTAMP)) or len(clock.step) < 2:
            return []
        pauses = np.diff(clock.value)
        if pauses.max() < _LONG_PAUSE_SECONDS:
            return []
        usual = np.median(pauses[pauses > 0])
        is_long = pauses > max(_LONG_PAUSE_SECONDS, _LONG_PAUSE_ROWS * usual)
        return list(clock.step[1:][is_long].tolist())

    def _first_rows(self, steps: dict[str, Array], known: list[int]) -> list[int]:
        """A stretch also begins wherever a metric goes back to an earlier step."""
        drops = [(row, row) for row in known]  # the row, and the row before it with that metric
        for name in filter(follows_training, self.columns):
            rows, at = self.columns[name].step, np.flatnonzero(np.diff(steps[name]) < 0)
            drops += zip(rows[at + 1].tolist(), rows[at].tolist(), strict=True)
        firsts = [0]
        for row, before in sorted(drops):
            if row > firsts[-1] <= before:
                firsts.append(row)
        return firsts


def _history(series: dict[str, Series], axis: str) -> History:
    started = ended = None
    if clock := series.get(TIMESTAMP):
        started, ended = float((clock.value + clock.slack).min()), float(clock.value.max())
    dropped = (TIMESTAMP, RUNTIME, *AXES[:2])
    kept = {name: one.sorted() for name, one in series.items() if name not in dropped}
    return History(kept, axis, started, ended)


def _with_clocks(columns: dict[str, Series]) -> dict[str, Series]:
    """Timestamps as Unix seconds. Those that are no dates count the seconds since the start."""
    if not (clock := columns.pop(TIMESTAMP, None)):
        return columns
    low, high = _UNIX_TIMES
    for scale in (1, 1e3, 1e6, 1e9):
        dated = (low * scale < clock.value) & (clock.value < high * scale)
        if dated.any():
            step, value, slack = clock if dated.all() else clock.take(dated)
            return columns | {TIMESTAMP: Series(step, value / scale, slack / scale)}
    return {RUNTIME: clock} | columns
