"""Hold a Group-DRO run's logged statistics against the replay of its batches."""

import math
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from dcell_audit.core.errors import InputError
from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.core.results import Comparison, Finding
from dcell_audit.core.rules import (
    CAPTURE_INCOMPLETE,
    CAPTURE_UNREADABLE,
    Problem,
    finite,
    problem_findings,
)
from dcell_audit.group_dro.case import Case
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.group_dro.rules import REGIMES
from dcell_audit.runs.history import History

if TYPE_CHECKING:
    from dcell_audit.group_dro.replay import ReplayedPass

_RELATIVE, _ABSOLUTE = 1e-4, 1e-6  # float32 running means, and weights that carry their history


@dataclass
class Replayed:
    evidence: list[Evidence] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # on the files, not on the loss

    @property
    def fits(self) -> bool:
        return any(one.allows for one in self.evidence)


def from_batches(case: Case, files: list[Path]) -> Replayed:
    result = Replayed()
    if not files:
        return result
    from dcell_audit.group_dro.replay import replay_batches

    try:
        passes = replay_batches(files, case.settings, case.adjustments)
    except InputError as error:
        cause = f"cannot be replayed: {error.cause}"
        return Replayed(findings=problem_findings([Problem(CAPTURE_UNREADABLE, error.path, cause)]))
    source = files[0]
    attempts: Counter[tuple[str, int]] = Counter()
    for one in passes:
        attempt = attempts[one.mode, one.epoch]
        result.comparisons += _compare(case.history, one, attempt, str(source))
        attempts[one.mode, one.epoch] += 1

    # A statistic that is NaN both logged and recomputed is evidence for nothing.
    rows = [r for r in result.comparisons if {r.logged, *r.recomputed.values()} != {None}]
    replayed = {row.epoch for row in rows if row.metric == "train_avg_actual_loss"}
    if missing := len(set(case.epochs) - replayed):
        cause = f"{missing:,} logged training epochs could not be replayed from it"
        result.findings += problem_findings([Problem(CAPTURE_INCOMPLETE, source, cause)])
    misses = {regime: [row for row in rows if not _agrees(row, regime)] for regime in REGIMES.all}
    if replayed and (any(misses.values()) or replayed.issuperset(case.leaky)):
        allows, reason = _conclusion(misses, len(rows))
        result.evidence.append(case.evidence("batches", Strength.PROVEN, allows, reason, source))
    return result


def _conclusion(misses: dict[str, list[Comparison]], compared: int) -> tuple[tuple[str, ...], str]:
    lead = "Replayed from its batches,"
    if not misses["documented"]:
        return (
            REGIMES.valid,
            f"{lead} all {compared:,} logged statistics match the documented loss.",
        )
    if not misses["leaked"]:
        return REGIMES.faulty, (
            f"{lead} all {compared:,} logged statistics match the leak, which raises "
            f"{len(misses['documented']):,} logged training losses. {_worst(misses, 'documented')}"
        )
    closest = min(misses, key=lambda regime: len(misses[regime]))
    return (), (
        f"{lead} {len(misses[closest]):,} of {compared:,} statistics differ even under the closer "
        f"objective, {closest}. {_worst(misses, closest)}"
    )


def _worst(misses: dict[str, list[Comparison]], regime: str) -> str:
    row = max(misses[regime], key=lambda r: abs((r.logged or 0) - (r.recomputed[regime] or 0)))
    logged, true = (math.nan if v is None else v for v in (row.logged, row.recomputed[regime]))
    return f"At epoch {row.epoch}, {row.metric} is logged as {logged:.6g} and should be {true:.6g}."


def _compare(history: History, one: "ReplayedPass", attempt: int, source: str) -> list[Comparison]:
    rows = []
    stats = one.stats["documented"]
    spread = max(abs(stats[f"avg_loss_group:{group}"]) for group in GROUPS)
    # Each toss-up may move a batch's weight from one group to another.
    leeway = {"update_batch_count_group": 1, "avg_actual_loss": spread / one.batches}
    for name in stats:
        for logged, slack in history.at(f"{one.mode}_{name}", one.epoch)[attempt : attempt + 1]:
            tolerance = _RELATIVE * abs(logged) + _ABSOLUTE + slack
            tolerance += one.toss_ups * leeway.get(name.partition(":")[0], 0)
            values = {regime: finite(one.stats[regime][name]) for regime in REGIMES.all}
            metric, epoch = f"{one.mode}_{name}", one.epoch
            rows.append(
                Comparison(metric, epoch, epoch, finite(logged), values, finite(tolerance), source)
            )
    return rows


def _agrees(row: Comparison, regime: str) -> bool:
    value = row.recomputed[regime]
    if value is None or row.logged is None:
        return False
    return abs(value - row.logged) <= (row.tolerance or 0)
