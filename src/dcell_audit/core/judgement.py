"""What a fault's rules hand back for one run."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.core.results import (
    BestEpoch,
    Comparison,
    Curve,
    Estimate,
    Finding,
    GapSplit,
    Loss,
    Scores,
)
from dcell_audit.core.rules import EVIDENCE_CONFLICT, EVIDENCE_OVERRULED
from dcell_audit.core.status import Status
from dcell_audit.core.weighing import Regimes, Verdict, weigh


@dataclass
class PartJudgement:
    findings: list[Finding]
    evidence: list[Evidence] = field(default_factory=list)
    regimes: tuple[str, ...] = ()
    alpha: float | None = None
    declared: str | None = None
    recomputed_status: Status | None = None  # what checkpoints or captures show by themselves

    @classmethod
    def weighed(
        cls, regimes: Regimes, evidence: list[Evidence], verdict: Verdict, findings: list[Finding]
    ) -> Self:
        marked = [replace(one, overruled=one in verdict.overruled) for one in evidence]
        alone = [one for one in evidence if one.recomputed or one.strength == Strength.DECLARED]
        status = weigh(regimes, alone).status
        decided = None if status == Status.INCONCLUSIVE else status
        return cls(findings, marked, verdict.standing, recomputed_status=decided)


@dataclass
class Judgement:
    loss: Loss | None
    parts: dict[int, PartJudgement] = field(default_factory=dict)  # by the part's number
    findings: list[Finding] = field(default_factory=list)  # on the run as a whole
    comparisons: list[Comparison] = field(default_factory=list)
    estimate: Estimate | None = None
    gap: GapSplit | None = None
    best_epoch: BestEpoch | None = None
    scores: Scores | None = None
    samples: Path | None = None
    files: list[Path] = field(default_factory=list)  # read besides the run's logs
    digests: dict[Path, str] = field(default_factory=dict)  # of those whose digest is known
    curves: list[Curve] = field(default_factory=list)


def contradictions(verdict: Verdict, explained: Iterable[Evidence] = ()) -> list[Finding]:
    """Findings for evidence that does not agree, unless another finding has `explained` it."""
    if not verdict.standing:  # that no regime fits is a finding of its own
        return []
    explained = list(explained)
    findings = [
        EVIDENCE_OVERRULED.finding(
            f"Stronger evidence overrules the {one.source}. {one.reason}", one.file
        )
        for one in verdict.overruled
        if one.allows and one not in explained
    ]
    if verdict.conflicting and not any(one in explained for one in verdict.conflicting):
        reasons = " ".join(one.reason for one in verdict.conflicting)
        found = EVIDENCE_CONFLICT.finding(f"No one objective fits all the evidence. {reasons}")
        # A conflict can shut the gate, but no more firmly than the verdict does.
        if verdict.status != Status.MISMATCH:
            found = replace(found, status=None, gate="pass")
        findings.append(found)
    return findings


def decisive(regimes: Regimes, evidence: Iterable[Evidence], verdict: Verdict) -> list[Evidence]:
    """The evidence that a message should quote: strong pieces, and no more than are needed."""
    agreeing = [
        one
        for one in evidence
        if one.strength != Strength.DECLARED and set(verdict.standing) & set(one.allows)
    ]
    strongest_first = list(Strength)[::-1]
    agreeing.sort(key=lambda one: (strongest_first.index(one.strength), len(one.allows)))
    quoted, standing = [], set(regimes.all)
    for one in agreeing:
        if not standing.issubset(one.allows):
            standing.intersection_update(one.allows)
            quoted.append(one)
    for one in quoted[::-1]:  # a later piece may have made an earlier one needless
        others = [other.allows for other in quoted if other is not one]
        if set(regimes.all).intersection(*others) == standing:
            quoted.remove(one)
    return sorted(quoted, key=lambda one: len(one.allows))
