"""Apply a policy to the results. Statuses stay as they are; only the gate changes."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dcell_audit.core.results import AnyResults, Finding, PartResult, Results, RunResult
from dcell_audit.core.status import Status, worst_gate
from dcell_audit.core.words import day, listed
from dcell_audit.dcell.regimes import BY_REDUCTION
from dcell_audit.dcell.rules import DECLARED_OBJECTIVE
from dcell_audit.dcell.settings import same_alpha
from dcell_audit.engine.result import part_label
from dcell_audit.gate import rules
from dcell_audit.gate.policy import Acceptance, Policy

TRUSTED = "The policy trusts the config (trust-config)."
_DAY = 86400


def apply_policy(audit: AnyResults, policy: Policy, *, is_partial: bool = False) -> AnyResults:
    """`is_partial` says that older runs were left out, so acceptances for them are not stale."""
    runs = [replace(run, findings=(*run.findings, *_violations(run, policy))) for run in audit.runs]
    used = {(run.id, found.rule) for run in runs for found in run.findings}
    ids = {run.id for run in runs}
    stale = [
        f"Stale acceptance: this audit has no {entry.rule} finding on run {entry.run}."
        for entry in policy.accept
        if (entry.run, entry.rule) not in used and (entry.run in ids or not is_partial)
    ]
    audit = replace(audit, runs=tuple(runs), notes=(*audit.notes, *dict.fromkeys(stale)))
    return with_acceptances(audit, policy.accept, trust_config=policy.trust_config)


def with_acceptances(
    audit: AnyResults, entries: Iterable[Acceptance], *, trust_config: bool = False
) -> AnyResults:
    reasons = {(entry.run, entry.rule): entry.reason for entry in entries}
    trusted = {DECLARED_OBJECTIVE.name: TRUSTED} if trust_config else {}

    def accepted(run: RunResult, found: Finding) -> Finding:
        reason = reasons.get((run.id, found.rule)) or trusted.get(found.rule)
        return replace(found, accepted=reason) if reason else found

    runs = []
    for run in audit.runs:
        findings = tuple(accepted(run, found) for found in run.findings)
        gate = worst_gate(found.gate for found in findings if found.accepted is None)
        runs.append(replace(run, findings=findings, gate=gate))
    return replace(audit, runs=tuple(runs))


def open_findings(audit: Results, reason: str) -> list[Acceptance]:
    """Acceptances for all that keeps the gate shut."""
    pairs = {
        (run.id, found.rule): None
        for run in audit.runs
        for found in run.findings
        if found.gate != "pass" and found.accepted is None
    }
    return [Acceptance(run_id, rule, reason) for run_id, rule in pairs]


def recency(runs: Iterable[RunResult], policy: Policy) -> tuple[Finding, ...]:
    """A broken export would otherwise leave the gate green on old runs."""
    if policy.require_recent is None:
        return ()
    dates = (run.ended or run.started for run in runs if run.loss)
    newest = max(filter(None, dates), default=None)
    if newest and newest >= (day(time.time() - policy.require_recent * _DAY) or ""):
        return ()
    found = f"the newest logged on {newest}" if newest else "no audited run has a date"
    message = (
        f"The policy asks for a run from the last {policy.require_recent:g} days, but {found}."
    )
    return (rules.NO_RECENT_RUN.finding(message),)


def _violations(run: RunResult, policy: Policy) -> Iterator[Finding]:
    told = set()
    for part in run.parts:
        for found in _part_violations(run, part, policy):
            if found.message not in told:
                told.add(found.message)
                label = f"{part_label(part)}: " * (len(run.parts) > 1)
                number = part.number if label else None
                yield replace(found, message=label + found.message, status=None, part=number)


def _part_violations(run: RunResult, part: PartResult, policy: Policy) -> Iterator[Finding]:
    # An affected part's own finding is about its regime, and claims no pass that needs proof.
    is_affected = part.status == Status.AFFECTED
    own = [one for one in run.evidence if one.part == part.number and one.recomputed]
    is_proven = part.basis == "recomputed" or any(len(one.allows) == 1 for one in own)
    if policy.require_recomputed and not (is_affected or is_proven):
        message = "The policy asks for recomputation, and no checkpoint or capture decides this."
        yield rules.POLICY_UNPROVEN.finding(message)
    if run.loss != "dcell":
        return
    if policy.regime and not is_affected:
        yield from _regime_violations(part, policy.regime, trust_config=policy.trust_config)
    if policy.alpha is None:
        return
    asked = f"The policy asks for alpha {policy.alpha:g}"
    if part.alpha is None and not is_affected:
        yield rules.POLICY_UNPROVEN.finding(f"{asked}, and the run's is unknown.")
    elif part.alpha is not None and not same_alpha(part.alpha, policy.alpha):
        message = f"{asked}; it used {part.alpha:g}."
        yield rules.POLICY_ALPHA.finding(message, used=part.alpha, required=policy.alpha)


def _regime_violations(part: PartResult, regime: str, *, trust_config: bool) -> Iterator[Finding]:
    asked = f"The policy asks for {regime}"
    others = set(part.regimes).difference(BY_REDUCTION[regime])
    if part.regimes and regime not in part.regimes:
        yield rules.POLICY_REGIME.finding(f"{asked}; it used {listed(part.regimes)}.")
    elif part.declared != regime and part.declared in part.regimes:
        yield rules.POLICY_REGIME.finding(f"{asked}; its config declares {part.declared}.")
    elif not part.regimes or (others and not (trust_config and part.declared == regime)):
        yield rules.POLICY_UNPROVEN.finding(f"{asked}, and no evidence shows that it used that.")
