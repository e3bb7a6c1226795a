"""Hold one recomputed DCell step against its logged values. docs/evidence.md gives the reasons."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from dcell_audit.core.results import Comparison
from dcell_audit.core.rules import finite
from dcell_audit.dcell.loss_terms import logged_parts
from dcell_audit.dcell.replay.recomputed import REGIMES, REPRODUCED, Doubt, Recomputed
from dcell_audit.runs.model import Run

_FLOAT32 = 5e-6  # a loss summed in float32, against ours in float64
_CPU_FLOAT32 = 1e-4  # the most that BatchNorm makes of float32 rounding, with room to spare
_SPREADS = 4  # standard deviations of another kernel's rounding
_OTHER_RANKS, _OTHER_RANKS_PRIMARY = 0.3, 1.0  # what their BatchNorm statistics may do
_CLOSE = 1e-3  # past this primary miss, other samples could pass for rounding
_MARGIN = 2  # an inexact replay rules a regime out only this many tolerances away

Outcome = Literal["fits", "other-samples", "other-order", "unexplained", "no-regime", "diverged"]


class Logged(NamedTuple):
    primary: float
    primary_slack: float
    auxiliary: float
    slack: float


@dataclass(frozen=True)
class Fit:
    point: Recomputed
    outcome: Outcome
    regimes: tuple[str, ...] = ()  # those that this step leaves standing
    exact: bool = False  # the primary loss shows that samples and arithmetic are the run's own
    tolerance: float = 0  # relative, on the auxiliary loss
    primary_miss: float = math.inf
    misses: dict[str, float] = field(default_factory=lambda: dict.fromkeys(REGIMES, math.inf))
    attempt: int = 0  # which of the values logged at this step was meant


def miss(recomputed: float, logged: float) -> float:
    """Relative to the smaller value, so that a factor of 20 is 19 whichever is larger."""
    if not (math.isfinite(recomputed) and math.isfinite(logged)):
        return math.inf
    smaller = min(abs(recomputed), abs(logged))
    if not smaller:
        return 0 if recomputed == logged else math.inf
    return abs(recomputed - logged) / smaller


def fit_point(run: Run, point: Recomputed, alpha: float | None, resolution: float) -> Fit:
    attempts, losses, doubt = _logged(run, point, alpha), point.losses, point.doubt
    if not attempts:
        return Fit(point, "unexplained")
    logged = min(attempts, key=lambda one: miss(losses.primary, one.primary))
    fit = Fit(
        point,
        "diverged",
        primary_miss=miss(losses.primary, logged.primary),
        misses={regime: miss(v, logged.auxiliary) for regime, v in losses.auxiliary.items()},
        attempt=attempts.index(logged),
    )
    if not math.isfinite(logged.primary + logged.auxiliary):
        return fit
    resolution = max(resolution, point.resolution)
    primary_slack = resolution + logged.primary_slack / abs(logged.primary or 1)
    slack = resolution + logged.slack / abs(logged.auxiliary or 1)
    if doubt is None:
        if fit.primary_miss > _FLOAT32 + primary_slack:
            return replace(fit, outcome="other-samples")
        return _exact_fit(fit, _FLOAT32 + slack)

    # A table's rounding may hide a miss, so a rounded primary loss shows nothing exactly.
    if doubt.ranks == 1 and fit.primary_miss + primary_slack <= REPRODUCED:
        fit = _exact_fit(fit, max(_FLOAT32, 3 * fit.primary_miss) + slack)
        beyond_doubt = _MARGIN * _SPREADS * doubt.auxiliary + fit.tolerance
    elif fit.primary_miss > _primary_allowance(run, doubt) + primary_slack:
        return replace(fit, outcome="other-samples")
    else:
        fit = _inexact_fit(fit, doubt, logged.auxiliary, slack)
        beyond_doubt = max(_OTHER_RANKS, _MARGIN * fit.tolerance)
    if fit.regimes:
        return fit
    if not (doubt.one_rank or fit.exact):
        return replace(fit, outcome="unexplained")
    if _other_order_could_give(logged.auxiliary, doubt, fit.tolerance):
        return replace(fit, outcome="other-order", regimes=("legacy",))
    return fit if min(fit.misses.values()) > beyond_doubt else replace(fit, outcome="unexplained")


def _primary_allowance(run: Run, doubt: Doubt) -> float:
    if not doubt.one_rank:
        return _OTHER_RANKS_PRIMARY
    if run.settings.on_gpu is False and doubt.precision == "float32":
        return _CPU_FLOAT32
    return _SPREADS * max(doubt.primary, doubt.auxiliary) + REPRODUCED


def _exact_fit(fit: Fit, tolerance: float) -> Fit:
    regimes = tuple(regime for regime in REGIMES if fit.misses[regime] <= tolerance)
    outcome: Outcome = "fits" if regimes else "no-regime"
    return replace(fit, outcome=outcome, regimes=regimes, exact=True, tolerance=tolerance)


def _inexact_fit(fit: Fit, doubt: Doubt, logged: float, slack: float) -> Fit:
    floor = _SPREADS * doubt.auxiliary if doubt.one_rank else _OTHER_RANKS
    tolerance = max(floor, 2 * fit.primary_miss) + slack
    if min(fit.misses.values()) > tolerance:
        return replace(fit, outcome="no-regime", tolerance=tolerance)
    standing = {regime for regime in REGIMES if fit.misses[regime] <= _MARGIN * tolerance}
    can_separate = doubt.one_rank and fit.primary_miss <= _CLOSE
    if not can_separate and standing & {"mean", "legacy"}:
        standing |= {"mean", "legacy"}
    if doubt.looks_sorted and _other_order_could_give(logged, doubt, tolerance):
        standing.add("legacy")
    regimes = tuple(regime for regime in REGIMES if regime in standing)
    return replace(fit, outcome="fits", regimes=regimes, tolerance=tolerance)


def _other_order_could_give(logged: float, doubt: Doubt, tolerance: float) -> bool:
    low, high = doubt.legacy_range
    return low * (1 - tolerance) <= logged <= high * (1 + tolerance)


def _logged(run: Run, point: Recomputed, alpha: float | None) -> list[Logged]:
    """What each attempt at the step logged."""
    if parts := logged_parts(run, point.stage, alpha):
        here = parts.primary.step == point.step
        columns = [values[here].tolist() for series in parts for values in series[1:]]
        return list(map(Logged._make, zip(*columns, strict=True)))
    primaries = run.history.at(run.primary_metric(point.stage) or "", point.step)
    if alpha == 0 or run.settings.auxiliary is False:
        return [Logged(value, slack, 0, 0) for value, slack in primaries]
    if primaries or not alpha:
        return []
    # Only the total is logged. A capture's primary loss is exact, so it may stand in.
    own, totals = point.losses.primary, run.history.at(f"{point.stage}/loss", point.step)
    return [
        Logged(own, 0, (v - own) / alpha, (slack + _FLOAT32 * v) / alpha) for v, slack in totals
    ]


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
