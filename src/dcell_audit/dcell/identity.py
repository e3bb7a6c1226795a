"""Hold a DCell run's logs against themselves: loss = primary + alpha * auxiliary, on every step."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.results import Finding
from dcell_audit.core.rules import IDENTITY_BROKEN, NO_USABLE_LOSS
from dcell_audit.core.words import percent
from dcell_audit.dcell.log import Log
from dcell_audit.dcell.metrics import is_per_step
from dcell_audit.dcell.rules import PRIMARY_NOT_MSE
from dcell_audit.runs.history import Series

# Relative float32 error: a few roundings in a step, thousands in the sum behind an epoch's mean.
_STEP, _EPOCH = 2e-5, 1e-4
# A table that rounds the loss by more than this share could hide a whole auxiliary term.
_PRECISE = 2e-3
# Float32 values end in 13 zero bits by chance once in 8,192, so 20 in a row are no accident.
_FEWEST_DISTINCT = 20
_FEWEST_BLANKS = 2  # a log that was cut off can lack the loss on its last step alone
_ZERO_ALPHA = 1e-3  # an interval of alphas around 0 that is wider than this says nothing


class Equation(NamedTuple):
    """left = factor * right on each step, within the two errors. The factor is alpha or fixed."""

    stage: str
    text: str
    step: Array
    left: Array
    left_error: Array
    right: Array
    right_error: Array
    factor: float | None
    contradictory: Array  # one side is NaN or infinite, and the other is not

    @property
    def finite(self) -> Array:
        return np.isfinite(self.left) & np.isfinite(self.right)

    def miss_and_error(self, alpha: float | None) -> tuple[Array, Array]:
        factor = (alpha or 0) if self.factor is None else self.factor
        return abs(self.left - factor * self.right), self.left_error + abs(
            factor
        ) * self.right_error

    def failures(self, alpha: float | None) -> Array:
        miss, error = self.miss_and_error(alpha)
        return self.contradictory | (self.finite & (miss > error))


@dataclass(frozen=True)
class Identity:
    findings: list[Finding]
    alpha: float | None  # as the logs give it, or else as declared
    alpha_is_logged: bool
    has_auxiliary: bool | None  # whether the logged loss holds an auxiliary term
    below_primary: bool  # the loss is mostly below the MSE, which no DCell loss can be
    steps: int  # on which something was checked
    resolution: float


def check_identity(log: Log) -> Identity:
    resolution = _resolution(log)
    equations = [e for stage in log.stages for e in _equations(log, stage, resolution)]
    measured = [pair for stage in log.stages if (pair := _excess(log, stage, resolution))]
    excesses = [excess for excess, _ in measured]
    declared = log.settings.alpha
    logged = _recover_alpha([e for e in equations if e.factor is None], declared)
    alpha = declared if logged is None else logged

    above = sum(int((e.left > e.left_error).sum()) for e in excesses)
    below = sum(int((e.left < -e.left_error).sum()) for e in excesses)
    # A rounded table can hide a small auxiliary term, so only precise rows show its absence.
    level = sum(int(((abs(e.left) <= e.left_error) & precise).sum()) for e, precise in measured)
    has_auxiliary = None if above == level == 0 else above > level
    if logged is not None:
        has_auxiliary = logged != 0

    broken = [(e, e.failures(alpha)) for e in equations]
    for excess in excesses:
        outside = abs(excess.left) if has_auxiliary is False else -excess.left
        broken.append((excess, np.isfinite(outside) & (outside > excess.left_error)))
    findings = _broken([(e, rows) for e, rows in broken if rows.any()], alpha)
    findings += _primary_against_mse(log, resolution) + _blank_ending(log)

    checked: dict[str, int] = {}
    for equation in equations + excesses:
        stage = equation.stage
        checked[stage] = max(checked.get(stage, 0), int(equation.finite.sum()))
    return Identity(
        findings,
        alpha,
        logged is not None,
        has_auxiliary,
        below > above + level,
        sum(checked.values()),
        resolution,
    )


def _resolution(log: Log) -> float:
    """The relative rounding of a loss that was itself computed in 16 bits."""
    values = log.history.aligned("train/loss")[0].value.astype(np.float32)
    bits = values[np.isfinite(values)].view(np.uint32)
    varied = len(set(bits[:1000].tolist())) >= _FEWEST_DISTINCT
    for precision, unused_bits in (("bf16-true", 16), ("16-true", 13)):
        if log.trainer.precision == precision or (varied and not (bits % 2**unused_bits).any()):
            return 2.0 ** (unused_bits - 23)
    return 0


def _error(stage: str, resolution: float, *terms: Series) -> Array:
    relative = (_STEP if is_per_step(stage) else _EPOCH) + resolution
    error: Array = sum((relative * abs(term.value) + term.slack for term in terms), np.zeros(1))
    return error


def _equations(log: Log, stage: str, resolution: float) -> list[Equation]:
    loss, auxiliary = f"{stage}/loss", f"{stage}/auxiliary_loss"
    primary, weighted = log.primary_metric(stage), f"{stage}/weighted_auxiliary_loss"
    equations = []
    for total, base, term, factor in [
        (loss, [primary], auxiliary, None),
        (loss, [primary], weighted, 1.0),
        (weighted, [], auxiliary, None),
    ]:
        names = [total, *(name or "" for name in base), term]
        if all(name in log.history for name in names):
            *left, right = log.history.aligned(*names)
            parts_finite = np.isfinite(sum(series.value for series in [*left[1:], right]))
            scaled = term if factor else f"alpha * {term}"
            equations.append(
                Equation(
                    stage,
                    f"{total} = {' + '.join([*names[1:-1], scaled])}",
                    right.step,
                    left[0].value - sum(series.value for series in left[1:]),
                    _error(stage, resolution, *left),
                    right.value,
                    _error(stage, resolution, right),
                    factor,
                    np.isfinite(left[0].value) != parts_finite,
                )
            )
    return equations


def _excess(log: Log, stage: str, resolution: float) -> tuple[Equation, Array] | None:
    """The loss less its primary part, and the rows precise enough to call that zero."""
    primary = log.primary_metric(stage)
    if primary is None or f"{stage}/loss" not in log.history:
        return None
    loss, base = log.history.aligned(f"{stage}/loss", primary)
    precise = loss.slack + base.slack <= _PRECISE * abs(loss.value)
    error, zero = _error(stage, resolution, loss, base), np.zeros(len(precise))
    text = f"{stage}/loss = {primary} + a term that is zero when off and never negative"
    excess = loss.value - base.value
    return Equation(stage, text, loss.step, excess, error, zero, zero, 0, zero > 0), precise


def _primary_against_mse(log: Log, resolution: float) -> list[Finding]:
    for stage in log.stages:
        primary, mse = f"{stage}/primary_loss", log.mse_metric(stage)
        loss, score = log.history.aligned(primary, mse or "")
        excess = abs(loss.value - score.value) - _error(stage, resolution, loss, score)
        if (failed := excess > 0).any():
            at = int(np.where(failed, excess, -1).argmax())
            step, given, true = int(loss.step[at]), loss.value[at], score.value[at]
            message = (
                f"{primary} differs from the logged MSE on {failed.sum():,} of {len(failed):,} "
                f"steps. At step {step} it is {given:.6g} and the MSE is {true:.6g}, "
                f"{percent(abs(given - true) / max(abs(given), abs(true)))} apart. So the primary "
                "loss is not the MSE of each prediction against its own target."
            )
            return [PRIMARY_NOT_MSE.finding(message, step=step, logged=given, mse=true)]
    return []


def _blank_ending(log: Log) -> list[Finding]:
    """pandas saves NaN as a blank, and in JSON infinity too."""
    for stage in log.stages:
        loss, primary = (log.history.series.get(f"{stage}/{n}") for n in ("loss", "primary_loss"))
        if loss is None or primary is None or not len(loss.step):
            continue
        last = int(loss.step.max())
        if (count := int((primary.step > last).sum())) >= _FEWEST_BLANKS:
            message = (
                f"{stage}/loss ends at step {last}, but {stage}/primary_loss goes on for "
                f"{count:,} more logged steps. An export may have saved NaN or infinity as a blank."
            )
            return [NO_USABLE_LOSS.finding(message, step=last)]
    return []


def _recover_alpha(equations: list[Equation], declared: float | None) -> float | None:
    """Each step allows an interval of alphas. Take the plainest one that most steps allow."""
    lows, highs = [np.empty(0)], [np.empty(0)]
    for equation in equations:
        rows = equation.finite & (equation.right > equation.right_error)
        left, left_error = equation.left[rows], equation.left_error[rows]
        right, right_error = equation.right[rows], equation.right_error[rows]
        lows.append((left - left_error) / (right + right_error))
        highs.append((left + left_error) / (right - right_error))
    low, high = np.concatenate(lows), np.concatenate(highs)
    if not len(low):
        return None
    start, end, most = float(low.max()), float(high.min()), len(low)
    if start > end:  # no alpha fits every step
        rising_low, rising_high = np.sort(low), np.sort(high)
        allowing = np.arange(1, len(low) + 1) - rising_high.searchsorted(rising_low)
        start, most = float(rising_low[allowing.argmax()]), int(allowing.max())
        end = float(rising_high[rising_high.searchsorted(start)])
    if declared is not None:
        agreeing = np.count_nonzero((low <= declared) & (declared <= high))
        if agreeing >= min(most, len(low) / 2):
            return declared
    if start <= 0 <= end:
        return 0.0 if end < _ZERO_ALPHA else None
    candidates = (float(f"{(start + end) / 2:.{digits}g}") for digits in range(1, 18))
    return next(alpha for alpha in candidates if start <= alpha <= end)


def _broken(misses: list[tuple[Equation, Array]], alpha: float | None) -> list[Finding]:
    if not misses:
        return []
    equation, rows = misses[0]
    miss, errors = equation.miss_and_error(alpha)
    worst = int(np.where(rows, np.nan_to_num(miss, nan=np.inf), -1).argmax())
    error = float(errors[worst])
    step, count = int(equation.step[worst]), int(rows.sum())
    size = (
        "one side is NaN or infinite and the other is not"
        if equation.contradictory[worst]
        else f"it misses by {miss[worst]:.3g}, where rounding explains {error:.2g}"
    )
    message = (
        f"{equation.text} fails on {count:,} of {len(rows):,} steps"
        f"{'' if alpha is None else f' with alpha = {alpha:g}'}. At step {step}, {size}."
    )
    evidence = {"failed": count, "steps": len(rows), "miss": miss[worst], "tolerance": error}
    return [IDENTITY_BROKEN.finding(message, None, step=step, **evidence)]
