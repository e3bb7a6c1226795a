"""Hold one recomputed DCell step against its logged values. docs/evidence.md gives the reasons."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from dcell_audit.core.results import Comparison
from dcell_audit.core.rules import finite
from dcell_audit.dcell.identity import Identity
from dcell_audit.dcell.log import Log
from dcell_audit.dcell.regimes import BROADCAST, BY_REDUCTION, REGIMES, ROOT_ONLY, WITH_AUXILIARY
from dcell_audit.dcell.replay.recomputed import REPRODUCED, Doubt, Recomputed

_FLOAT32 = 5e-6  # a loss summed in float32, against ours in float64
_CPU_FLOAT32 = 1e-4  # the most that BatchNorm makes of float32 rounding, with room to spare
_SPREADS = 4  # standard deviations of another kernel's rounding
_OTHER_RANKS, _OTHER_RANKS_PRIMARY = 0.3, 1.0  # what their BatchNorm statistics may do
_CLOSE = 1e-3  # past this primary miss, other samples could pass for rounding
_MARGIN = 2  # an inexact replay rules a regime out only this many tolerances away

Outcome = Literal[
    "fits",
    "no-regime",  # the primary loss is reproduced, and no regime gives the auxiliary loss
    "other-order",  # a broadcast would fit, if the samples were in another order
    "unexplained",  # no regime fits, but the replay is too inexact to be sure
    "other-primary",  # the MSE is reproduced, but the primary loss is something else
    "other-samples",
    "diverged",
]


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
    misses: dict[str, float] = field(default_factory=dict)
    logged: float = math.nan  # the auxiliary loss
    primary_broadcast: bool = False
    attempt: int = 0  # which of the values logged at this step was meant

    @property
    def is_placed(self) -> bool:
        """Whether the weights are known to be those of the part that logged the step."""
        return self.exact or not self.point.may_be_elsewhere


def miss(recomputed: float, logged: float) -> float:
    """Relative to the smaller value, so that a factor of 20 is 19 whichever is larger."""
    if not (math.isfinite(recomputed) and math.isfinite(logged)):
        return math.inf
    smaller = min(abs(recomputed), abs(logged))
    if not smaller:
        return 0 if recomputed == logged else math.inf
    return abs(recomputed - logged) / smaller


def fit_point(log: Log, identity: Identity, point: Recomputed) -> Fit:
    attempts, losses, doubt = _logged(log, identity, point), point.losses, point.doubt
    if not attempts:
        return Fit(point, "unexplained")
    logged = min(attempts, key=lambda one: miss(losses.primary, one.primary))
    resolution = max(identity.resolution, point.resolution)
    primary_slack = resolution + logged.primary_slack / abs(logged.primary or 1)
    slack = resolution + logged.slack / abs(logged.auxiliary or 1)
    paired, broadcast = (
        miss(v, logged.primary) for v in (losses.primary, losses.primary_broadcast)
    )
    is_exact = doubt is None or doubt.one_rank
    has_broadcast = is_exact and broadcast + primary_slack <= REPRODUCED < paired / _MARGIN
    fit = Fit(
        point,
        "diverged",
        primary_miss=broadcast if has_broadcast else paired,
        misses={regime: miss(v, logged.auxiliary) for regime, v in losses.auxiliary.items()},
        logged=logged.auxiliary,
        primary_broadcast=has_broadcast,
        attempt=attempts.index(logged),
    )
    if not math.isfinite(logged.primary + logged.auxiliary):
        return fit
    allowance = (_primary_allowance(log, doubt) if doubt else _FLOAT32) + primary_slack
    if fit.primary_miss > allowance and not has_broadcast:
        # Samples that give the logged MSE are the right ones, whatever the primary loss is.
        scores = log.history.at(log.mse_metric(point.stage) or "", point.step)
        gives_mse = any(miss(losses.primary, score) <= allowance for score, _ in scores)
        return replace(fit, outcome="other-primary" if gives_mse else "other-samples")
    # A table's rounding may hide a miss, so a rounded primary loss shows nothing exactly.
    exact = not doubt or (doubt.ranks == 1 and fit.primary_miss + primary_slack <= REPRODUCED)
    fit = replace(fit, exact=exact)
    if identity.has_auxiliary is False:
        return replace(fit, outcome="fits", regimes=(ROOT_ONLY,))
    if doubt is None:
        return _exact_fit(fit, _FLOAT32 + slack)

    if exact:
        fit = _exact_fit(fit, max(_FLOAT32, 3 * fit.primary_miss) + slack)
        beyond_doubt = _MARGIN * _SPREADS * doubt.auxiliary + fit.tolerance
    else:
        fit = _inexact_fit(fit, doubt, slack)
        beyond_doubt = max(_OTHER_RANKS, _MARGIN * fit.tolerance)
    if fit.regimes:
        return fit
    if not (doubt.one_rank or exact):
        return replace(fit, outcome="unexplained")
    if _in_other_order(fit, doubt):
        return replace(fit, outcome="other-order")
    return fit if min(fit.misses.values()) > beyond_doubt else replace(fit, outcome="unexplained")


def _primary_allowance(log: Log, doubt: Doubt) -> float:
    if not doubt.one_rank:
        return _OTHER_RANKS_PRIMARY
    if log.trainer.on_gpu is False and doubt.precision == "float32":
        return _CPU_FLOAT32
    return _SPREADS * max(doubt.primary, doubt.auxiliary) + REPRODUCED


def _exact_fit(fit: Fit, tolerance: float) -> Fit:
    regimes = tuple(regime for regime in WITH_AUXILIARY if fit.misses[regime] <= tolerance)
    outcome: Outcome = "fits" if regimes else "no-regime"
    return replace(fit, outcome=outcome, regimes=regimes, tolerance=tolerance)


def _inexact_fit(fit: Fit, doubt: Doubt, slack: float) -> Fit:
    floor = _SPREADS * doubt.auxiliary if doubt.one_rank else _OTHER_RANKS
    fit = replace(fit, tolerance=max(floor, 2 * fit.primary_miss) + slack)
    if min(fit.misses.values()) > fit.tolerance:
        return replace(fit, outcome="no-regime")
    tolerance = _MARGIN * fit.tolerance
    standing = {regime for regime in WITH_AUXILIARY if fit.misses[regime] <= tolerance}
    if not doubt.one_rank or fit.primary_miss > _CLOSE:  # it can tell only the reduction
        standing = {r for own in BY_REDUCTION.values() if standing.intersection(own) for r in own}
    if doubt.looks_sorted:
        standing.update(_in_other_order(fit, doubt))
    return replace(fit, outcome="fits", regimes=REGIMES.ordered(standing), tolerance=tolerance)


def _in_other_order(fit: Fit, doubt: Doubt) -> list[str]:
    """The broadcast regimes that some order and batching of the samples could make fit."""
    losses = fit.point.losses.auxiliary
    heads = losses["sum"] / losses["mean"] if losses["mean"] else 1
    centres = {"sum-broadcast": losses["sum"], "mean-broadcast": losses["mean"]}
    possible = []
    for regime in BROADCAST:
        centre = centres.get(regime, (losses["sum"] + fit.point.losses.primary) / (heads + 1))
        # The reach is a mean over all heads and the root, so the heads alone may take all of it.
        reach = doubt.broadcast_reach * (heads + 1) / (1 if regime == "sum-broadcast" else heads)
        if abs(fit.logged - centre) <= reach + fit.tolerance * centre:
            possible.append(regime)
    return possible


def _logged(log: Log, identity: Identity, point: Recomputed) -> list[Logged]:
    """Each set of values that was logged at the step."""
    alpha = identity.alpha
    if parts := log.terms_of(point.stage, alpha):
        here = parts.primary.step == point.step
        columns = [values[here].tolist() for series in parts for values in series[1:]]
        return list(map(Logged._make, zip(*columns, strict=True)))
    primaries = log.history.at(log.primary_metric(point.stage) or "", point.step)
    if identity.has_auxiliary is False:
        return [Logged(value, slack, 0, 0) for value, slack in primaries]
    if primaries or not alpha:
        return []
    # Only the total is logged. A capture's primary loss is exact, so it may stand in.
    own, totals = point.losses.primary, log.history.at(f"{point.stage}/loss", point.step)
    return [
        Logged(own, 0, (v - own) / alpha, (slack + _FLOAT32 * v) / alpha) for v, slack in totals
    ]


def comparisons(log: Log, fit: Fit, alpha: float | None) -> list[Comparison]:
    """Every loss logged at the step, beside its value under each regime."""
    point, primary = fit.point, fit.point.losses.primary
    auxiliary, stage = point.losses.auxiliary, point.stage
    recomputed = {}
    if alpha is not None:
        recomputed["loss"] = {regime: primary + alpha * v for regime, v in auxiliary.items()}
        recomputed["weighted_auxiliary_loss"] = {r: alpha * v for r, v in auxiliary.items()}
    recomputed["auxiliary_loss"] = auxiliary
    recomputed["primary_loss"] = dict.fromkeys(WITH_AUXILIARY, primary)
    rows = []
    for name, values in recomputed.items():
        if attempts := log.history.at(f"{stage}/{name}", point.step):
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
