"""A rule names one kind of finding, the status that it implies, and what to do about it."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

from dcell_audit.core.errors import InputError
from dcell_audit.core.results import Finding
from dcell_audit.core.status import Status

NOTHING_TO_DO = "Nothing to do."
_CAUSES_SHOWN = 4


class Rule(NamedTuple):
    name: str
    status: Status | None  # None for a remark, which leaves the status alone
    next_step: str

    def finding(
        self, message: str, file: Path | str | None = None, **numbers: float | None
    ) -> Finding:
        plain = {name: v if isinstance(v, int) else finite(v) for name, v in numbers.items()}
        gate = self.status.gate if self.status else "pass"
        path = str(file) if file else None
        return Finding(self.name, message, self.next_step, gate, plain, path, status=self.status)


@dataclass(frozen=True)
class Problem:
    """Something wrong with an input, under the rule that reports it."""

    rule: Rule
    path: Path
    cause: str

    @classmethod
    def of(cls, rule: Rule, error: InputError) -> Self:
        return cls(rule, error.path, error.cause)


# Rules that more than one fault has use for.
VALID_OBJECTIVE = Rule("valid-objective", Status.UNAFFECTED, NOTHING_TO_DO)
IDENTITY_BROKEN = Rule(
    "identity-broken",
    Status.MISMATCH,
    "Look at the named step: was the log edited, or a term added to the loss?",
)
NO_USABLE_LOSS = Rule(
    "no-usable-loss", Status.INCONCLUSIVE, "Add the run's own log or its full history to the audit."
)
CAPTURE_UNREADABLE = Rule("capture-unreadable", Status.INCONCLUSIVE, "Restore or remove the file.")
CAPTURE_INCOMPLETE = Rule(
    "capture-incomplete", None, "Put every rank's captures and the whole log in one folder."
)
EVIDENCE_CONFLICT = Rule(
    "evidence-conflict",
    Status.MISMATCH,
    "Check that all these files are of one run, and that its code did not change on the way.",
)
EVIDENCE_OVERRULED = Rule("evidence-overruled", None, NOTHING_TO_DO)


def finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def status_of(findings: Iterable[Finding]) -> Status:
    """The worst status that any finding implies. Without any, nothing has been shown."""
    implied = (found.status for found in findings if found.status)
    return min(implied, key=lambda status: status.rank, default=Status.INCONCLUSIVE)


def problem_findings(problems: Iterable[Problem]) -> list[Finding]:
    """One finding per rule, which names each file and its cause."""
    by_rule: dict[Rule, list[Problem]] = defaultdict(list)
    for problem in dict.fromkeys(problems):
        by_rule[problem.rule].append(problem)
    findings = []
    for rule, own in by_rule.items():
        causes = [f"{problem.path.name}: {problem.cause}." for problem in own[:_CAUSES_SHOWN]]
        causes += [f"And {len(own) - _CAUSES_SHOWN} more."] * (len(own) > _CAUSES_SHOWN)
        findings.append(rule.finding(" ".join(causes), own[0].path, count=len(own)))
    return findings


def rules_in(*modules: ModuleType) -> dict[str, Rule]:
    found = (value for module in modules for value in vars(module).values())
    return {rule.name: rule for rule in found if isinstance(rule, Rule)}
