"""What a run's charts show. page/charts.js draws them."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.curves import points, thin
from dcell_audit.core.evidence import HeadTest
from dcell_audit.core.results import Curve, RunResult
from dcell_audit.core.rules import IDENTITY_BROKEN
from dcell_audit.reports import consequences

# Past this ratio of highest to lowest value, a linear axis flattens all but the first steps.
_LOG_ABOVE = 20
_TITLES = {
    "val/mse": "Validation MSE",
    "val/transformed_mse": "Validation MSE of the transformed targets",
    "val/primary_loss": "Validation primary loss",
    "val/pearson": "Validation Pearson",
    "val/loss": "Validation loss",
    "train/loss": "Training loss",
    "auxiliary share": "Auxiliary share of the loss",
    "train_avg_loss_group": "Training loss by group",
    "val_avg_loss_group": "Validation loss by group",
    "test_avg_loss_group": "Test loss by group",
    "train_avg_acc_group": "Training accuracy by group",
    "val_avg_acc_group": "Validation accuracy by group",
    "test_avg_acc_group": "Test accuracy by group",
}
_LEAKED = "train_avg_loss_group"

Series = tuple[str, Array, Array]  # label, x and y


@dataclass(frozen=True)
class Chart:
    title: str
    kind: str  # "logged", "estimate" or "recomputed"
    data: dict[str, Any]
    note: str = ""


def charts(run: RunResult, buckets: int) -> list[Chart]:
    """Estimates get a chart of their own, so that none can be taken for a logged value."""
    grouped: dict[tuple[str, str], list[Curve]] = defaultdict(list)
    for curve in run.curves:
        grouped[curve.chart, curve.kind].append(curve)
    drawn = []
    for (metric, kind), curves in grouped.items():
        series = [(curve.label, *points(curve, buckets)) for curve in curves]
        if not (data := _data(series, may_be_log="loss" in metric or "mse" in metric)):
            continue
        title = _TITLES.get(metric, metric)
        data |= {"xTitle": "epoch" if run.loss == "group_dro" else "step"}
        if kind == "estimate":
            note = "Worked out from the logs. The run never logged these values."
            drawn.append(Chart(f"{title} under the valid objectives", kind, data, note))
            continue
        alarms = list(_alarms(run, metric, series))
        data |= {"marks": _best_epochs(run, metric), "alarms": alarms}
        note = "Red lines: a value is not finite, or the loss does not add up." * bool(alarms)
        drawn.append(Chart(title, kind, data, note))
        if metric == _LEAKED and (corrected := _data(_corrected(run), may_be_log=True)):
            drawn.append(
                Chart(f"{title}, corrected", "recomputed", corrected | {"xTitle": "epoch"})
            )
    return drawn


def gradient_chart(test: HeadTest, buckets: int) -> Chart | None:
    heads = np.array(test.heads, dtype=float)
    kept = thin(heads, buckets)
    if not (data := _data([("heads", kept + 1.0, heads[kept])], may_be_log=False)):
        return None
    levels = [{"y": 1, "label": "floor"}]
    levels += [{"y": test.root, "label": f"root {test.root:.2g}"}] if test.root else []
    shown = [*heads[heads > 0].tolist(), 1, test.root or 1]
    data |= {"xTitle": "heads, from the quietest", "levels": levels, "dots": True}
    data |= {"log": True, "range": [min(shown), max(shown)]}
    note = (
        f"Each dot is the {test.statistic}, as a multiple of the floor. A head that is trained on "
        "its own targets has gradient noise at or above that floor; a broadcast lets it fall "
        f"below. {int((heads < 1).sum()):,} of {len(heads):,} heads are below it. The root is the "
        "control: it sees its own targets under every objective."
    )
    return Chart("Gradient test: the heads against their floor", "recomputed", data, note)


def _data(series: list[Series], *, may_be_log: bool) -> dict[str, Any]:
    """Empty where there is nothing finite to draw."""
    lines, low, high = [], np.inf, -np.inf
    for label, xs, ys in series:
        is_finite = np.isfinite(ys)
        if len(known := ys[is_finite]):
            low, high = min(low, known.min()), max(high, known.max())
            x, y = _packed(xs, "i4"), _packed(np.where(is_finite, ys, np.nan), "f4")
            end = [float(xs[is_finite][-1]), float(f"{known[-1]:.7g}")]
            lines.append({"label": label, "x": x, "y": y, "end": end, "count": len(known)})
    if not lines:
        return {}
    is_log = bool(may_be_log and low > 0 and high > _LOG_ABOVE * low)
    steps = np.concatenate([xs for _, xs, _ in series])
    across = [float(steps.min()), float(steps.max())]
    return {"lines": lines, "log": is_log, "range": [float(low), float(high)], "xRange": across}


def _packed(values: Array, dtype: str) -> dict[str, str]:
    """plotly.js's form of a typed array. Steps that do not fit 32 bits take 64."""
    with np.errstate(invalid="ignore"):
        packed = values.astype(f"<{dtype}")
    if not np.array_equal(packed, values, equal_nan=True) and dtype == "i4":
        return _packed(values, "f8")
    return {"dtype": dtype, "bdata": b64encode(packed.tobytes()).decode()}


def _best_epochs(run: RunResult, metric: str) -> list[dict[str, Any]]:
    if not (scores := run.scores) or not metric.startswith("val/"):
        return []
    own, name = {
        "val/loss": (scores.best_by_loss, "lowest loss"),
        "val/pearson": (scores.best_by_pearson, "highest Pearson"),
    }.get(metric, (None, ""))
    marked = {own: name, scores.best: "best MSE"}
    return [
        {"x": one.step, "label": f"{label}{'' if one.epoch is None else f', epoch {one.epoch}'}"}
        for one, label in marked.items()
        if one
    ]


def _alarms(run: RunResult, metric: str, series: list[Series]) -> Iterator[float]:
    for _, xs, ys in series:
        yield from xs[~np.isfinite(ys)].tolist()
    for found in run.findings:
        step = found.evidence.get("step")
        if found.rule == IDENTITY_BROKEN.name and step is not None and metric.endswith("/loss"):
            yield step


def _corrected(run: RunResult) -> list[Series]:
    by_group = defaultdict(list)
    for row in consequences.corrections(run):
        statistic, _, group = row.metric.partition(":")
        if statistic == _LEAKED:
            by_group[group].append((row.step, row.recomputed["documented"]))
    arrays = {group: np.array(rows, dtype=float) for group, rows in sorted(by_group.items())}
    return [(group, own[:, 0], own[:, 1]) for group, own in arrays.items()]
