"""How much the bug mattered to a DCell run: estimates, the gap, the best epoch and curves."""

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.curves import curve
from dcell_audit.core.results import BestEpoch, Curve, Estimate, GapSplit
from dcell_audit.dcell.loss_terms import Parts, logged_parts
from dcell_audit.dcell.replay.recomputed import Recomputed
from dcell_audit.runs.model import Run

_ASSUMPTION = (
    "Within a batch no head covaries with the targets, so that the broadcast left each head's "
    "error as it was. This is the same model under another loss, not the model that it would train."
)


def _estimated(parts: Parts, terms: int | None, alpha: float) -> dict[str, Array]:
    primary, legacy = parts.primary.value, parts.auxiliary.value
    if not terms or terms < 2:
        return {"mean": primary + alpha * legacy}
    summed = (terms * legacy - primary).clip(0)
    return {"sum": primary + alpha * summed, "mean": primary + alpha * summed / (terms - 1)}


def estimate(run: Run, alpha: float) -> Estimate | None:
    """For the last validation, or else the last training step."""
    for stage in ("val", "train"):
        parts = logged_parts(run, stage, alpha)
        if parts is None:
            continue
        logged = parts.primary.value + alpha * parts.auxiliary.value
        values = _estimated(parts, run.terms, alpha)
        for last in np.flatnonzero(np.isfinite(sum(values.values(), logged)))[-1:]:
            step = int(parts.primary.step[last])
            unknown = "" if "sum" in values else " The sum needs the number of terms."
            return Estimate(
                f"{stage}/loss",
                run.history.epoch_at(step),
                step,
                float(logged[last]),
                {regime: float(series[last]) for regime, series in values.items()},
                _ASSUMPTION + unknown,
            )
    return None


def gap_split(point: Recomputed, alpha: float) -> GapSplit | None:
    reduction, broadcast, root = (alpha * part for part in point.losses.gap)
    total = reduction + broadcast + root
    if not np.isfinite(total):
        return None
    metric, terms = f"{point.stage}/loss", point.losses.distorted
    return GapSplit(metric, point.step, total, reduction, broadcast, root, terms)


def best_epoch(run: Run) -> BestEpoch | None:
    mse = "val/mse" if "val/mse" in run.history else run.primary_metric("val")
    epochs = []
    for series in run.history.aligned("val/loss", mse or ""):
        if np.isfinite(series.value).any():
            epochs.append(run.history.epoch_at(int(series.step[np.nanargmin(series.value)])))
    by_loss, by_mse = epochs if len(epochs) == 2 else (None, None)
    return None if by_loss is None or by_mse is None else BestEpoch(by_loss, by_mse)


def curves(run: Run, alpha: float | None, *, affected: bool) -> list[Curve]:
    drawn = []
    for stage in ("train", "val"):
        chart = f"{stage}/loss"
        if series := run.history.series.get(chart):
            drawn.append(curve(chart, "logged", series.step, series.value))
        parts = logged_parts(run, stage, alpha)
        if not parts or not alpha or not len(steps := parts.primary.step):
            continue
        weighted = alpha * parts.auxiliary.value
        if weighted.any():
            share = weighted / (parts.primary.value + weighted)
            drawn.append(curve("auxiliary share of the loss", stage, steps, share))
        for regime, values in _estimated(parts, run.terms, alpha).items() if affected else ():
            drawn.append(curve(chart, regime, steps, values, "estimate"))
    return drawn
