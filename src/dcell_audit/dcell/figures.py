"""How much the bug mattered to a DCell run: its scores, estimates, the gap and the curves."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.curves import curve
from dcell_audit.core.judgement import Judgement
from dcell_audit.core.results import BestEpoch, Curve, Estimate, GapSplit, Scores, Validation
from dcell_audit.core.rules import finite
from dcell_audit.dcell import rules
from dcell_audit.dcell.case import Case
from dcell_audit.dcell.log import Log, Terms
from dcell_audit.dcell.regimes import ROOT_ONLY
from dcell_audit.dcell.replay.recomputed import Recomputed

_ASSUMPTION = (
    "It assumes that within a batch no head covaries with the targets, so that the broadcast left "
    "each head's error as it was."
)
_ODD_PRIMARY = {rules.PRIMARY_BROADCAST.name, rules.PRIMARY_NOT_MSE.name}


def add_figures(result: Judgement, cases: dict[int, Case], whole: Log, *, curves: bool) -> None:
    """Fill in the figures of a run whose parts have been judged."""
    found = {number: {f.rule for f in part.findings} for number, part in result.parts.items()}
    primary_is_mse = all(map(_ODD_PRIMARY.isdisjoint, found.values()))
    result.scores = scores(whole, cases, primary_is_mse=primary_is_mse)
    has_auxiliary = any(part.regimes != (ROOT_ONLY,) for part in result.parts.values())
    if has_auxiliary:
        result.best_epoch = best_epoch(result.scores)

    exact = {(row.metric, row.step) for row in result.comparisons}
    estimable = 0
    for number, case in cases.items():
        regimes, alpha = result.parts[number].regimes, case.identity.alpha
        if not (alpha and primary_is_mse and rules.LEGACY_OBJECTIVE.name in found[number]):
            continue
        if "sum-broadcast" not in regimes:  # the estimate assumes a mean over the heads
            estimable += 1
            result.estimate = estimate(case.log, alpha) or result.estimate
        if regimes == ("legacy",) and case.fits:
            result.gap = gap_split(case.fits[-1].point, alpha)
    if result.estimate and (result.estimate.metric, result.estimate.step) in exact:
        result.estimate = None

    if curves:
        last = cases[max(cases)]
        log, alpha = replace(last.log, history=whole.history), last.identity.alpha
        # Without an auxiliary loss, the loss minus the MSE is rounding noise.
        has_share = has_auxiliary and any(case.identity.has_auxiliary for case in cases.values())
        result.curves = [*_logged_curves(log, result.scores), *_shares(log, alpha, has_share)]
        if result.estimate and alpha and estimable == len(cases):
            result.curves += _estimated_curves(log, alpha, result.estimate.metric, exact)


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


def scores(log: Log, cases: dict[int, Case], *, primary_is_mse: bool) -> Scores | None:
    """The best and last validations. The primary loss stands in for an MSE that was not logged."""
    history = log.history
    names = ["val/mse", "val/transformed_mse", *["val/primary_loss"] * primary_is_mse]
    mse = next((name for name in names if name in history), "")

    def validation(metric: str, sign: int = 1, *, last: bool = False) -> Validation | None:
        (series,) = history.aligned(metric)
        if not len(rows := np.flatnonzero(np.isfinite(series.value))):
            return None
        row = rows[-1] if last else rows[(sign * series.value[rows]).argmin()]
        step = int(series.step[row])
        attempt = row - series.step.searchsorted(step)  # a restart repeats steps
        logged = (history.at(name, step)[attempt:] for name in ("val/loss", mse, "val/pearson"))
        loss, error, pearson = (finite(own[0][0]) if own else None for own in logged)
        parts = (
            number
            for number, case in cases.items()
            if any(value == series.value[row] for value, _ in case.log.history.at(metric, step))
        )
        part = next(parts, None) if len(cases) > 1 else None
        return Validation(history.epoch_at(step), step, loss, error, pearson, part)

    best, last = validation(mse), validation(mse, last=True)
    if not (best and last):
        return None
    return Scores(best, validation("val/loss"), last, validation("val/pearson", -1), mse)


def best_epoch(found: Scores | None) -> BestEpoch | None:
    if not found or not found.best_by_loss:
        return None
    by_loss, by_mse = found.best_by_loss.epoch, found.best.epoch
    return None if by_loss is None or by_mse is None else BestEpoch(by_loss, by_mse)


def _logged_curves(log: Log, found: Scores | None) -> Iterator[Curve]:
    for metric in (found.mse_metric if found else "", "val/pearson", "val/loss", "train/loss"):
        if series := log.history.series.get(metric):
            yield curve(metric, "logged", series.step, series.value)


def _shares(log: Log, alpha: float | None, has_share: bool) -> Iterator[Curve]:
    for stage in ("train", "val") if has_share else ():
        if alpha and (parts := log.terms_of(stage, alpha)) and len(parts.primary.step):
            weighted = alpha * parts.auxiliary.value
            share = weighted / (parts.primary.value + weighted)
            yield curve("auxiliary share", stage, parts.primary.step, share)


def _estimated_curves(
    log: Log, alpha: float, metric: str, exact: Collection[tuple[str, int | None]]
) -> Iterator[Curve]:
    if parts := log.terms_of(metric.partition("/")[0], alpha):
        steps = parts.primary.step
        unknown = ~np.isin(steps, [s for name, s in exact if name == metric and s is not None])
        for regime, values in _estimated(parts, log.settings.terms, alpha).items():
            yield curve(metric, regime, steps[unknown], values[unknown], "estimate")
