"""Hold one recomputed DCell step against its logged values. docs/evidence.md gives the reasons."""

import math
from dataclasses import dataclass
from typing import Literal

from dcell_audit.replay.recomputed import REGIMES, REPRODUCED, Recomputed
from dcell_audit.results import Comparison
from dcell_audit.runs.model import Run
from dcell_audit.verdicts.parts import logged_parts
from dcell_audit.verdicts.rules import finite

_FLOAT32 = 5e-6  # a loss summed in float32, against ours in float64
_SPREADS = 4  # standard deviations of another kernel's rounding
_OTHER_RANKS = 0.3  # their BatchNorm statistics moved the auxiliary loss by up to 0.04
_OTHER_RANKS_PRIMARY = 1.0

Outcome = Literal["fits", "other-samples", "other-order", "unexplained", "no-regime", "diverged"]


@dataclass(frozen=True)
class Fit:
    point: Recomputed
    outcome: Outcome
    regimes: tuple[str, ...]  # those that this step leaves standing
    tolerance: float  # relative, on the auxiliary loss
    primary_miss: float
    misses: dict[str, float]
    attempt: int  # which of the values logged at this step was meant


def miss(recomputed: float, logged: float) -> float:
    """Relative to the smaller value, so that a factor of 20 is 19 whichever is larger."""
    if not (math.isfinite(recomputed) and math.isfinite(logged)):
        return math.inf
    smaller = min(abs(recomputed), abs(logged))
    if not smaller:
        return 0 if recomputed == logged else math.inf
    return abs(recomputed - logged) / smaller


def fit_point(run: Run, point: Recomputed, alpha: float | None, resolution: float) -> Fit:
    attempts = _logged(run, point, alpha)
    if not attempts:
        return Fit(point, "unexplained", (), 0, math.inf, dict.fromkeys(REGIMES, math.inf), 0)
    losses, doubt = point.losses, point.doubt
    attempt = min(range(len(attempts)), key=lambda i: miss(losses.primary, attempts[i][0]))
    primary, primary_slack, auxiliary, slack = attempts[attempt]
    primary_miss = miss(losses.primary, primary)
    misses = {regime: miss(value, auxiliary) for regime, value in losses.auxiliary.items()}
    resolution = max(resolution, point.resolution)
    primary_slack = resolution + (primary_slack / abs(primary) if primary else 0)
    slack = resolution + (slack / abs(auxiliary) if auxiliary else 0)

    def result(outcome: Outcome, tolerance: float, regimes: tuple[str, ...] = ()) -> Fit:
        return Fit(point, outcome, regimes, tolerance, primary_miss, misses, attempt)

    if not math.isfinite(primary + auxiliary):
        return result("diverged", 0)
    # A table's rounding may hide a miss, so a rounded primary loss shows nothing exactly.
    exact = doubt is None or (doubt.ranks == 1 and primary_miss + primary_slack <= REPRODUCED)
    if doubt is None:
        allowed = wide = _FLOAT32
    elif doubt.one_rank or exact:
        allowed = _SPREADS * max(doubt.primary, doubt.auxiliary) + REPRODUCED
        wide = _SPREADS * doubt.auxiliary + REPRODUCED
    else:
        allowed, wide = _OTHER_RANKS_PRIMARY, max(_OTHER_RANKS, 2 * primary_miss)
    if not primary_miss <= allowed + primary_slack:
        return result("other-samples", wide + slack)

    tolerance = slack + (max(_FLOAT32, 3 * primary_miss * bool(doubt)) if exact else wide)
    standing = {regime for regime in REGIMES if misses[regime] <= tolerance}
    if doubt is None:
        return result("fits" if standing else "no-regime", tolerance, _ordered(standing))
    low, high = doubt.legacy_range
    other_order = low * (1 - tolerance) <= auxiliary <= high * (1 + tolerance)
    if standing:
        if other_order and not exact and doubt.looks_sorted:
            standing.add("legacy")
        return result("fits", tolerance, _ordered(standing))
    if not (doubt.one_rank or exact):
        return result("unexplained", tolerance)
    if other_order:
        return result("other-order", tolerance, ("legacy",))
    return result(
        "no-regime" if min(misses.values()) > 2 * wide + slack else "unexplained", tolerance
    )


def _ordered(regimes: set[str]) -> tuple[str, ...]:
    return tuple(regime for regime in REGIMES if regime in regimes)


def _logged(run: Run, point: Recomputed, alpha: float | None) -> list[tuple[float, ...]]:
    """Per attempt at the step: the primary loss, the auxiliary loss, and the slack of each."""
    if parts := logged_parts(run, point.stage, alpha):
        here = parts.primary.step == point.step
        columns = [values[here].tolist() for series in parts for values in series[1:]]
        return list(zip(*columns, strict=True))
    primaries = run.history.at(run.primary_metric(point.stage) or "", point.step)
    if alpha == 0 or run.settings.auxiliary is False:
        return [(value, slack, 0, 0) for value, slack in primaries]
    if primaries or not alpha:
        return []
    # Only the total is logged. A capture's primary loss is exact, so it may stand in.
    own, totals = point.losses.primary, run.history.at(f"{point.stage}/loss", point.step)
    return [(own, 0, (v - own) / alpha, (slack + _FLOAT32 * v) / alpha) for v, slack in totals]


def comparisons(run: Run, fit: Fit, alpha: float | None) -> list[Comparison]:
    """Every loss logged at the step, beside its value under each regime."""
    point, primary = fit.point, fit.point.losses.primary
    auxiliary, stage = point.losses.auxiliary, point.stage
    recomputed = {}
    if alpha is not None:
        recomputed["loss"] = {regime: primary + alpha * v for regime, v in auxiliary.items()}
        recomputed["weighted_auxiliary_loss"] = {r: alpha * v for r, v in auxiliary.items()}
    recomputed["auxiliary_loss"] = auxiliary
    recomputed["primary_loss"] = dict.fromkeys(REGIMES, primary)
    rows = []
    for name, values in recomputed.items():
        if attempts := run.history.at(f"{stage}/{name}", point.step):
            logged = attempts[min(fit.attempt, len(attempts) - 1)][0]
            tested = name.endswith("auxiliary_loss")
            rows.append(
                Comparison(
                    f"{stage}/{name}",
                    point.epoch,
                    point.step,
                    finite(logged),
                    {regime: finite(value) for regime, value in values.items()},
                    finite(fit.tolerance * abs(logged)) if tested else None,
                    str(point.source),
                )
            )
    return rows
