"""A run's curves and recomputed points, laid out for SVG."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.curves import points
from dcell_audit.core.results import Curve, RunResult

LEFT, RIGHT, TOP, BOTTOM = 56, 510, 10, 190
_LOG_ABOVE = 20  # the ratio of highest to lowest value
_MOST_MARKS = 60
_COLOURS = {"logged": 0, "train": 0, "val": 4, "sum": 1, "mean": 2, "legacy": 3}


@dataclass
class Chart:
    title: str
    x_label: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[str, str]] = field(default_factory=list)  # CSS classes, path
    marks: list[tuple[str, float, float, str]] = field(default_factory=list)  # classes, x, y, tip
    alarms: list[tuple[float, str]] = field(default_factory=list)  # x, tip
    legend: dict[str, str] = field(default_factory=dict)  # label: classes


def charts(run: RunResult, buckets: int) -> list[Chart]:
    by_title: dict[str, list[Curve]] = {}
    for curve in run.curves:
        by_title.setdefault(curve.chart, []).append(curve)
    drawn = (_chart(run, title, curves, buckets) for title, curves in by_title.items())
    return sorted(filter(None, drawn), key=lambda chart: "share" in chart.title)


def _chart(run: RunResult, title: str, curves: list[Curve], buckets: int) -> Chart | None:
    series = [points(curve, buckets) for curve in curves]
    recomputed = _recomputed(run, title, curves)[-min(_MOST_MARKS, buckets) :]
    xs = np.concatenate([*(steps for steps, _ in series), [x for _, _, x, _ in recomputed]])
    ys = np.concatenate([*(values for _, values in series), [y for _, _, _, y in recomputed]])
    ys = ys[np.isfinite(ys)]
    if not len(ys):
        return None
    logarithmic = bool(ys.min() > 0 and ys.max() > _LOG_ABOVE * ys.min() and "loss" in title)
    logarithmic &= "share" not in title
    x_of, x_ticks = _axis(xs, LEFT, RIGHT - 8, logarithmic=False)
    y_of, y_ticks = _axis(ys, BOTTOM - 6, TOP + 6, logarithmic=logarithmic)
    x_label = "epoch" if run.loss == "group_dro" else "step"
    chart = Chart(title + " (log scale)" * logarithmic, x_label, x_ticks, y_ticks)

    for index, (curve, (steps, values)) in enumerate(zip(curves, series, strict=True)):
        classes = f"c{_COLOURS.get(curve.label, index)} {curve.kind}"
        chart.legend[curve.label + " (estimate)" * (curve.kind == "estimate")] = classes
        chart.lines.insert(0, (classes, _path(x_of(steps), y_of(values))))
        if curve.kind == "logged":
            chart.alarms += [
                (x, f"NaN or infinite at {x_label} {step:.0f}")
                for step, x in zip(
                    *(v[~np.isfinite(values)] for v in (steps, x_of(steps))), strict=True
                )
            ]
    for label, colour, step, value in recomputed:
        chart.legend[label] = classes = f"c{colour} point"
        tip = f"{label}: {value:.6g} at {x_label} {step}"
        chart.marks.append(
            (classes, float(x_of(np.array(step))), float(y_of(np.array(value))), tip)
        )
    for found in run.findings:
        at = found.evidence.get("step")
        if found.rule == "identity-broken" and at is not None and xs.min() <= at <= xs.max():
            chart.alarms.append((float(x_of(np.array(at))), f"identity broken at {x_label} {at}"))
    if chart.alarms:
        chart.legend["not finite, or identity broken"] = "alarm"
    return chart


def _recomputed(
    run: RunResult, title: str, curves: list[Curve]
) -> list[tuple[str, int, int, float]]:
    """Label, colour, step and value of each recomputed point that belongs in this chart."""
    groups = {f"{title}:{curve.label}": index for index, curve in enumerate(curves)}
    found = []
    for row in run.comparisons:
        for regime, value in row.recomputed.items():
            if value is None or row.step is None:
                continue
            if row.metric == title:
                found.append((f"{regime} (recomputed)", _COLOURS.get(regime, 4), row.step, value))
            elif row.metric in groups and regime == "documented":
                label = f"{row.metric.rpartition(':')[2]} (recomputed)"
                found.append((label, groups[row.metric], row.step, value))
    return found


def _axis(
    values: Array, start: float, end: float, *, logarithmic: bool
) -> tuple[Callable[[Array], Array], list[tuple[float, str]]]:
    scale: Callable[[Array], Array] = np.log10 if logarithmic else np.asarray
    low, high = float(scale(values.min())), float(scale(values.max()))
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) / 2, high + (abs(high) or 1) / 2

    def position(value: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.round(start + (scale(value) - low) / (high - low) * (end - start), 1)

    power = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= 6)
    step = max(math.ceil(step), 1) if logarithmic else step
    ticks = np.arange(math.ceil(low / step), math.floor(high / step) + 1) * float(step)
    ticks = 10.0**ticks if logarithmic else ticks
    return position, [(float(position(tick)), f"{tick + 0:.6g}") for tick in ticks]


def _path(xs: Array, ys: Array) -> str:
    """The pen lifts at values that are not finite. "h0" makes a lone point a dot."""
    commands, lifted = [], True
    for x, y in zip(xs.tolist(), ys.tolist(), strict=True):
        if math.isfinite(y):
            commands.append(f"M{x:g} {y:g}h0" if lifted else f"L{x:g} {y:g}")
        lifted = not math.isfinite(y)
    return "".join(commands)
