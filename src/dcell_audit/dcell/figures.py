"""How much the bug mattered to a DCell run: estimates, the gap, the best epoch and curves."""

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.curves import curve
from dcell_audit.core.results import BestEpoch, Curve, Estimate, GapSplit, Scores, Validation
from dcell_audit.core.rules import finite
from dcell_audit.dcell.log import Log, Terms
from dcell_audit.dcell.replay.recomputed import Recomputed

_ASSUMPTION = (
    "Within a batch no head covaries with the targets, so that the broadcast left each head's "
    "error as it was. This is the same model under another loss, not the model that it would train."
)


def _estimated(parts: Terms, terms: int | None, alpha: float) -> dict[str, Array]:
    primary, legacy = parts.primary.value, parts.auxiliary.value
    if not terms or terms < 2:
        return {"mean": primary + alpha * legacy}
    summed = (terms * legacy - primary).clip(0)
    return {"sum": primary + alpha * summed, "mean": primary + alpha * summed / (terms - 1)}


def estimate(log: Log, alpha: float) -> Estimate | None:
    """For the last validation, or else the last training step."""
    for stage in ("val", "train"):
        parts = log.terms_of(stage, alpha)
        if parts is None:
            continue
        logged = parts.primary.value + alpha * parts.auxiliary.value
        values = _estimated(parts, log.settings.terms, alpha)
        for last in np.flatnonzero(np.isfinite(sum(values.values(), logged)))[-1:]:
            step = int(parts.primary.step[last])
            unknown = "" if "sum" in values else " The sum needs the number of terms."
            return Estimate(
                f"{stage}/loss",
                log.history.epoch_at(step),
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


def scores(log: Log) -> Scores | None:
    history = log.history
    mse = "val/mse" if "val/mse" in history else log.primary_metric("val") or ""

    def validation(metric: str, *, last: bool = False) -> Validation | None:
        (series,) = history.aligned(metric)
        if not len(rows := np.flatnonzero(np.isfinite(series.value))):
            return None
        row = rows[-1] if last else rows[series.value[rows].argmin()]
        step = int(series.step[row])
        attempt = row - series.step.searchsorted(step)  # a restart repeats steps
        logged = (history.at(name, step)[attempt:] for name in ("val/loss", mse, "val/pearson"))
        values = (finite(own[0][0]) if own else None for own in logged)
        return Validation(history.epoch_at(step), step, *values)

    best, last = validation(mse), validation(mse, last=True)
    return Scores(best, validation("val/loss"), last) if best and last else None


def best_epoch(found: Scores | None) -> BestEpoch | None:
    if not found or not found.best_by_loss:
        return None
    by_loss, by_mse = found.best_by_loss.epoch, found.best.epoch
    return None if by_loss is None or by_mse is None else BestEpoch(by_loss, by_mse)


def curves(log: Log, alpha: float | None, *, affected: bool) -> list[Curve]:
    drawn = []
    for stage in ("train", "val"):
        chart = f"{stage}/loss"
        if series := log.history.series.get(chart):
            drawn.append(curve(chart, "logged", series.step, series.value))
        parts = log.terms_of(stage, alpha)
        if not parts or not alpha or not len(steps := parts.primary.step):
            continue
        weighted = alpha * parts.auxiliary.value
        if weighted.any():
            share = weighted / (parts.primary.value + weighted)
            drawn.append(curve("auxiliary share of the loss", stage, steps, share))
        for regime, values in (
            _estimated(parts, log.settings.terms, alpha).items() if affected else ()
        ):
            drawn.append(curve(chart, regime, steps, values, "estimate"))
    return drawn
