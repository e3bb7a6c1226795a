"""Every rule: the status that it implies, and what to do about it. docs/rules.md gives causes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from dcell_audit.core.results import Finding, Status
from dcell_audit.runs.model import Problem


class Rule(NamedTuple):
    status: Status | None  # None for a remark, which leaves the status alone
    next_step: str


_NOTHING = "Nothing to do."
_GIVE_SAMPLES = "Pass the run's own validation samples, in their order, with --data."

RULES = {
    # DCell
    "legacy-objective": Rule(
        Status.AFFECTED,
        "Retrain with the fixed loss and an explicit aux_reduction. The logged MSE and Pearson "
        "stay true for the model that this run produced.",
    ),
    "identity-broken": Rule(
        Status.MISMATCH, "Look at the named step: was the log edited, or a term added to the loss?"
    ),
    "alpha-mismatch": Rule(Status.MISMATCH, "Check that the config's alpha reaches the loss."),
    "auxiliary-mismatch": Rule(
        Status.MISMATCH, "Check that use_auxiliary_losses reaches the loss."
    ),
    "reduction-mismatch": Rule(
        Status.MISMATCH, "Check that aux_reduction reaches the loss, and which checkout ran."
    ),
    "unknown-objective": Rule(Status.MISMATCH, "Read the loss code of the checkout that ran."),
    "regime-undecided": Rule(
        Status.INCONCLUSIVE,
        "Add the run's config and history to the audit, or replay its checkpoints with --data.",
    ),
    "replay-unexplained": Rule(
        Status.INCONCLUSIVE, "Record captures in a short rerun: they are exact on any hardware."
    ),
    "valid-objective": Rule(Status.UNAFFECTED, _NOTHING),
    "declared-objective": Rule(
        Status.UNAFFECTED, "For proof, replay its checkpoints with --data or record captures."
    ),
    "auxiliary-off": Rule(Status.UNAFFECTED, _NOTHING),
    "replay-undecided": Rule(None, "Only captures can tell these regimes apart for such a run."),
    "samples-reordered": Rule(None, _GIVE_SAMPLES),
    "samples-differ": Rule(None, _GIVE_SAMPLES),
    "unknown-genes": Rule(None, "Pass the run's own samples, with systematic gene names."),
    "samples-unusable": Rule(None, "Repair the dataset folder, or pass the samples as a table."),
    "no-checkpoint": Rule(None, "Name the folder that holds them with --checkpoints."),
    "checkpoint-unusable": Rule(None, "Restore the file, or rely on the run's other checkpoints."),
    "capture-incomplete": Rule(None, "Put every rank's captures and the whole log in one folder."),
    "capture-unreadable": Rule(Status.INCONCLUSIVE, "Restore or remove the file."),
    # Group DRO
    "adjustment-leaked": Rule(
        Status.AFFECTED,
        "Keep the model: the leak changes only logged training losses, not gradients or "
        "accuracies. Report the corrected losses.",
    ),
    "adjustment-ignored": Rule(
        Status.MISMATCH, "Make every adjustment positive, or set all to 0, and retrain."
    ),
    "statistics-differ": Rule(
        Status.MISMATCH, "Check that the batches, the config and the logs are of one run."
    ),
    "leak-possible": Rule(Status.INCONCLUSIVE, "Record the batches in the run folder to decide."),
    "leak-unreachable": Rule(Status.UNAFFECTED, _NOTHING),
    "automatic-adjustment-idle": Rule(None, "Turn btl on if the adjustment is meant to count."),
    # Any run
    "unreadable-file": Rule(Status.UNREADABLE, "Restore or export the file again."),
    "log-damaged": Rule(Status.INCONCLUSIVE, "Restore the file, or export the run's history."),
    "config-conflict": Rule(Status.INCONCLUSIVE, "Remove or correct the source that is wrong."),
    "no-usable-loss": Rule(Status.INCONCLUSIVE, "Add the run's full history to the audit."),
    "log-cut": Rule(None, "Nothing, if the job was killed or is still running."),
    "diverged": Rule(None, "Do not use results from these steps or later ones."),
    "objective-changed": Rule(None, "Treat the stints as different experiments."),
    "unclear-date": Rule(None, "Write dates as YYYY-MM-DD."),
    "ambiguous-name": Rule(None, "Export with the ID column, or give the runs distinct names."),
    "other-model": Rule(Status.SKIPPED, _NOTHING),
    "never-trained": Rule(Status.SKIPPED, "If this is one rank of a job, add the job's rank 0."),
    # Policy. These decide the gate and leave the status alone.
    "policy-regime": Rule(Status.MISMATCH, "Retrain under the policy's regime, or accept this."),
    "policy-alpha": Rule(Status.MISMATCH, "Retrain with the policy's alpha, or accept this."),
    "policy-unproven": Rule(
        Status.INCONCLUSIVE, "Give the audit checkpoints and --data, or record captures."
    ),
}

_CAUSES_SHOWN = 4


def finding(rule: str, message: str, file: Path | None = None, **evidence: float | None) -> Finding:
    status, next_step = RULES[rule]
    numbers = {name: v if isinstance(v, int) else finite(v) for name, v in evidence.items()}
    gate = status.gate if status else "pass"
    return Finding(rule, message, next_step, gate, numbers, str(file) if file else None)


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def status_of(findings: Iterable[Finding]) -> Status:
    """The worst status that any finding implies."""
    implied = (RULES[found.rule].status for found in findings)
    return min(filter(None, implied), key=lambda status: status.rank, default=Status.INCONCLUSIVE)


def problem_findings(problems: Iterable[Problem]) -> list[Finding]:
    """One finding per rule, which names each file and its cause."""
    by_rule: dict[str, list[Problem]] = defaultdict(list)
    for problem in dict.fromkeys(problems):
        by_rule[problem.rule].append(problem)
    findings = []
    for rule, own in by_rule.items():
        causes = [f"{problem.path.name}: {problem.cause}." for problem in own[:_CAUSES_SHOWN]]
        causes += [f"And {len(own) - _CAUSES_SHOWN} more."] * (len(own) > _CAUSES_SHOWN)
        findings.append(finding(rule, " ".join(causes), own[0].path, count=len(own)))
    return findings
