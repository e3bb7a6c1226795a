"""Apply a policy to the results. Statuses stay as they are; only the gate changes."""

import math
from collections.abc import Iterator
from dataclasses import replace

from dcell_audit.core.results import Audit, Finding, RunResult, Status, worst_gate
from dcell_audit.core.rules import finding
from dcell_audit.gate.policy import Acceptance, Policy


def apply_policy(audit: Audit, policy: Policy) -> Audit:
    reasons = {(entry.run, entry.rule): entry.reason for entry in policy.accept}
    runs = []
    for run in audit.runs:
        findings = tuple(
            replace(found, accepted=reasons.get((run.id, found.rule)))
            for found in (*run.findings, *_violations(run, policy))
        )
        gate = worst_gate(found.gate for found in findings if found.accepted is None)
        runs.append(replace(run, findings=findings, gate=gate))
    used = {(run.id, found.rule) for run in runs for found in run.findings}
    stale = [
        f"Stale acceptance: this audit has no {rule} finding on run {run_id}."
        for run_id, rule in reasons
        if (run_id, rule) not in used
    ]
    return replace(audit, runs=tuple(runs), notes=(*audit.notes, *stale))


def open_findings(audit: Audit, reason: str) -> list[Acceptance]:
    """Acceptances for all that keeps the gate shut."""
    pairs = {
        (run.id, found.rule): None
        for run in audit.runs
        for found in run.findings
        if found.gate != "pass" and found.accepted is None
    }
    return [Acceptance(run_id, rule, reason) for run_id, rule in pairs]


def _violations(run: RunResult, policy: Policy) -> Iterator[Finding]:
    if run.status in (Status.SKIPPED, Status.UNREADABLE):
        return
    passing = run.status == Status.UNAFFECTED
    if policy.require_recomputed and passing and run.basis != "recomputed":
        yield finding("policy-unproven", "The policy asks for recomputation; this rests on logs.")
    if run.loss != "dcell":
        return
    # The other statuses shut the gate by themselves, and accepting one accepts the run's regime.
    if policy.regime and passing:
        used = run.regimes if run.basis == "recomputed" else [run.declared] * bool(run.regimes)
        if policy.regime not in used:
            actual = " or ".join(map(str, used)) or "no auxiliary loss"
            yield finding(
                "policy-regime", f"The policy asks for {policy.regime}; it used {actual}."
            )
    if policy.alpha is None:
        return
    if run.alpha is None and passing:
        yield finding(
            "policy-unproven", f"The policy asks for alpha {policy.alpha:g}; it is unknown."
        )
    elif run.alpha is not None and not math.isclose(run.alpha, policy.alpha, rel_tol=1e-4):
        message = f"The policy asks for alpha {policy.alpha:g}; it used {run.alpha:g}."
        yield finding("policy-alpha", message, used=run.alpha, required=policy.alpha)
