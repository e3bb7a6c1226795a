"""Decide which regime a DCell run with auxiliary losses used."""

from dataclasses import dataclass
from datetime import UTC, datetime

from dcell_audit.core.results import Finding
from dcell_audit.core.rules import finding
from dcell_audit.dcell.fit import Fit
from dcell_audit.dcell.identity import Identity
from dcell_audit.dcell.recomputation import Recomputation, describe, why_undecided
from dcell_audit.dcell.scale import Scale
from dcell_audit.runs.model import Run

FIXED_ON = datetime(2026, 9, 30, tzinfo=UTC)
_FIX = f"the fix of {FIXED_ON:%Y-%m-%d}"


@dataclass(frozen=True)
class Decision:
    findings: list[Finding]
    regimes: tuple[str, ...]
    recomputed: bool = False


def from_logs(run: Run, identity: Identity, scale: Scale) -> Decision:
    declared, allowed = run.settings.reduction, scale.regimes
    size = f"The auxiliary loss is {scale.ratio or 0:.3g} times the primary loss"
    size += f" with {run.terms:,} terms" if run.terms else ""
    if _marked_legacy(run) and "legacy" in allowed:
        message = (
            f"{_provenance(run)} That marks it as legacy; its values alone would also fit mean."
        )
        evidence = {"started": run.history.started, "steps": identity.steps}
        return Decision([finding("legacy-objective", message, None, **evidence)], ("legacy",))
    if declared in ("sum", "mean") and declared not in allowed:
        message = f"The config says {declared}. {size}, which fits only {' or '.join(allowed)}."
        found = finding("reduction-mismatch", message, ratio=scale.ratio, terms=run.terms)
        return Decision([found], allowed)
    if declared in ("sum", "mean") and not _before_fix(run):
        checked = f"{identity.steps:,} logged steps were checked" if identity.steps else ""
        message = f"The config declares {declared}, and {checked or 'no loss was there to check'}."
        if others := [regime for regime in allowed if regime != declared]:
            message += f" The logs alone would fit {' and '.join(others)} as well."
        found = finding("declared-objective", message, steps=identity.steps, ratio=scale.ratio)
        return Decision([found], allowed)
    message = _what_is_missing(run) + (
        f" {size}, which fits only sum." if allowed == ("sum",) else ""
    )
    return Decision([finding("regime-undecided", message, steps=identity.steps)], allowed)


def from_recomputation(run: Run, found: Recomputation) -> Decision | None:
    """None where the recomputed steps add nothing to the logs."""
    fitting, standing = found.having("fits"), found.standing
    unknown = [
        _on(fit, "unknown-objective", "No known regime gives the logged loss.")
        for fit in found.having("no-regime")[:1]
    ]
    if proofs := [fit for fit in fitting if fit.regimes == ("legacy",)]:
        verdict = _on(proofs[-1], "legacy-objective", "The run optimised the legacy loss.")
        return Decision([verdict, *unknown], ("legacy",), recomputed=True)
    if unknown:
        return Decision(unknown, (), recomputed=True)
    if not standing:
        return _unexplained(run, found)
    if reordered := found.having("other-order"):
        remark = _on(
            reordered[-1],
            "samples-reordered",
            "The samples are the run's, but seem to be in another order or in other batches, "
            "which moves only the legacy loss.",
        )
        doubt = finding("regime-undecided", "Neither sum nor mean fits, and legacy is unconfirmed.")
        return Decision([_legacy_by_config(run) or doubt, remark], standing)

    best = min(reversed(fitting), key=lambda fit: len(fit.regimes))
    declared, names = run.settings.reduction, " or ".join(standing)
    is_legacy = _legacy_by_config(run) if "legacy" in standing else None
    if declared and declared not in standing:
        lead = f"The config says {declared}, but the run optimised {names}."
        return Decision([_on(best, "reduction-mismatch", lead)], standing, recomputed=True)
    if "legacy" not in standing:
        lead = f"The run optimised the {names} loss."
        return Decision([_on(best, "valid-objective", lead)], standing, recomputed=True)
    lead = (
        f"Recomputation alone cannot tell {names.replace(' or ', ' from ')}. {why_undecided(best)}"
    )
    remark = _on(best, "replay-undecided", lead)
    if is_legacy:
        return Decision([is_legacy, remark], ("legacy",))
    if declared and not _before_fix(run):
        verdict = finding("declared-objective", f"The config declares {declared}, which fits.")
    else:
        verdict = finding("regime-undecided", _what_is_missing(run))
    return Decision([verdict, remark], standing)


def _unexplained(run: Run, found: Recomputation) -> Decision | None:
    if not found.usable:
        return None
    lead = "The replay confirms no regime, but is too inexact to rule them all out."
    if found.having("fits"):
        lead = "The recomputed steps do not agree on one regime."
    remark = _on(found.usable[-1], "replay-unexplained", lead)
    if _marked_legacy(run):
        return Decision([finding("legacy-objective", _provenance(run)), remark], ("legacy",))
    return Decision([remark], ())


def _on(fit: Fit, rule: str, lead: str) -> Finding:
    words, evidence = describe(fit)
    return finding(rule, f"{lead} {words}", fit.point.source, step=fit.point.step, **evidence)


def _legacy_by_config(run: Run) -> Finding | None:
    """Provenance, for a run whose replay leaves legacy standing."""
    if _marked_legacy(run):
        return finding("legacy-objective", _provenance(run), started=run.history.started)
    if run.settings.complete and run.settings.reduction is None and run.terms != 0:
        message = (
            "The replay leaves legacy standing, and the full config has no aux_reduction, "
            "without which the fixed loss cannot be built."
        )
        return finding("legacy-objective", message, terms=run.terms)
    return None


def _before_fix(run: Run) -> bool:
    return run.history.started is not None and run.history.started < FIXED_ON.timestamp()


def _is_this_trainer(run: Run) -> bool:
    names = run.measures
    if run.settings.is_dcell:
        return bool(run.terms or names & {"mse", "pearson", "auxiliary_loss"})
    return "auxiliary_loss" in names and bool(names & {"mse", "pearson", "weighted_auxiliary_loss"})


def _marked_legacy(run: Run) -> bool:
    undeclared = run.settings.reduction is None
    return _before_fix(run) and undeclared and run.terms != 0 and _is_this_trainer(run)


def _provenance(run: Run) -> str:
    started = datetime.fromtimestamp(run.history.started or 0, UTC)
    return (
        f"torchcell's DCell trainer ran with auxiliary losses on by {started:%Y-%m-%d}, "
        f"before {_FIX}."
    )


def _what_is_missing(run: Run) -> str:
    declared = run.settings.reduction
    if run.terms == 0:
        return "It logs 0 GO terms: probably an earlier model, whose heads did not broadcast."
    if declared not in (None, "sum", "mean"):
        return f"The config's aux_reduction is {declared!r}, which the fixed loss refuses."
    if declared:
        return f"The config declares {declared}, but the run began before {_FIX} read that key."
    if _before_fix(run):
        return f"It began before {_FIX}, but nothing shows that torchcell's DCell trainer ran it."
    dated = f"it is dated after {_FIX}" if run.history.started else "nothing dates it"
    return f"No config declares an aux_reduction, and {dated}. Logs cannot tell legacy from mean."
