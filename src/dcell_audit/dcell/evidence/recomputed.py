"""What each replayed checkpoint and each captured step shows."""

from dcell_audit.core.evidence import Evidence, Strength, ValueTest
from dcell_audit.core.rules import finite
from dcell_audit.core.words import listed, percent
from dcell_audit.dcell import rules
from dcell_audit.dcell.case import Case, Caveat, Testimony
from dcell_audit.dcell.fit import Fit
from dcell_audit.dcell.regimes import BROADCAST, PAIRED, REGIMES, ROOT_ONLY


def testify(case: Case) -> Testimony:
    for fit in case.fits:
        point = fit.point
        if fit.primary_broadcast:
            message = (
                f"The primary loss itself broadcast. {_origin(fit)}, the logged value is the "
                "error of every prediction against every target, and not the MSE of "
                f"{point.losses.primary:.6g}."
            )
            yield rules.PRIMARY_BROADCAST.finding(message, point.source, step=point.step)
        if fit.outcome in ("fits", "no-regime"):
            why = _why_undecided(fit)
            yield _evidence(case, fit, fit.regimes, why)
            if why and fit is case.fits[-1]:
                yield rules.REPLAY_UNDECIDED.finding(why, point.source, step=point.step)
        elif fit.outcome == "other-order":
            message = (
                "The samples are the run's, and neither sum nor mean fits. A broadcast would, if "
                "they were in another order or in other batches."
            )
            yield rules.SAMPLES_REORDERED.finding(message, point.samples, step=point.step)
            yield _evidence(case, fit, REGIMES.all, message)
            yield Caveat("Its replay fits no objective.")
        elif fit.outcome == "unexplained":
            message = "The replay confirms no objective, but is too inexact to rule them all out."
            yield rules.REPLAY_UNEXPLAINED.finding(message, point.source, step=point.step)
            yield _evidence(case, fit, REGIMES.all, message)
            yield Caveat("Its replay fits no objective.")
        if point.doubt and not (point.doubt.fits_batches or point.doubt.one_rank or fit.exact):
            yield Caveat(
                f"The samples do not fill the number of batches that {point.source.name} records, "
                "so they may not be the run's."
            )
    if case.inputs.splits and not case.fits:
        yield Caveat("No checkpoint could be replayed for these steps.")


def _evidence(case: Case, fit: Fit, allows: tuple[str, ...], remark: str) -> Evidence:
    point = fit.point
    test = ValueTest(
        f"{point.stage}/auxiliary_loss",
        point.step,
        finite(fit.logged),
        {regime: finite(value) for regime, value in point.losses.auxiliary.items()},
        {regime: finite(distance) for regime, distance in fit.misses.items()},
        finite(fit.tolerance),
    )
    return case.evidence(
        "replay" if point.doubt else "captures",
        Strength.PROVEN,
        allows,
        f"{_origin(fit)}, {_distances(fit)} {remark}".strip(),
        file=str(point.source),
        recomputed=True,
        test=None if allows == (ROOT_ONLY,) else test,
    )


def _origin(fit: Fit) -> str:
    source = fit.point.source.name if fit.point.doubt else "captures"
    return f"Recomputed from {source} at step {fit.point.step:,}"


def _distances(fit: Fit) -> str:
    if fit.regimes == (ROOT_ONLY,):
        return "the logged loss is the primary loss alone."
    closest, *others = sorted(fit.misses, key=fit.misses.__getitem__)
    if len(fit.regimes) > 1:  # naming the closest would suggest a choice that was not made
        others = [regime for regime in others if regime not in fit.regimes]
        lead = f"fits {listed(fit.regimes, 'and')} alike"
    elif closest in fit.regimes:
        lead = f"matches {closest} to {percent(fit.misses[closest])}"
    else:
        lead = f"fits no objective: the closest, {closest}, is {_offset(fit, closest)}"
    rest = listed((f"{regime} is {_offset(fit, regime)}" for regime in others), "and")
    return (
        f"the logged auxiliary loss {lead}, where {percent(fit.tolerance)} is allowed. "
        + f"Of the others, {rest}." * bool(others)
    ).strip()


def _offset(fit: Fit, regime: str) -> str:
    distance = fit.misses[regime]
    if distance < 1:
        return f"{percent(distance)} off"
    is_larger = fit.point.losses.auxiliary[regime] > fit.logged
    factor = f"{1 + distance:,.{0 if distance > 9 else 1}f}"
    return f"{factor} times as large" if is_larger else f"1/{factor} of it"


def _why_undecided(fit: Fit) -> str:
    doubt = fit.point.doubt
    if not (set(fit.regimes) & set(PAIRED) and set(fit.regimes) & set(BROADCAST)):
        return ""
    if fit.exact or doubt is None:
        return "At this step a broadcast changes the loss by less than its rounding."
    if not doubt.one_rank:
        return (
            "A replay of several ranks cannot see a broadcast: the checkpoint keeps only the "
            "first rank's BatchNorm statistics."
        )
    return (
        "This replay cannot see a broadcast: rounding on other hardware alone moves this model's "
        f"auxiliary loss by {percent(doubt.auxiliary)} (one standard deviation)."
    )
