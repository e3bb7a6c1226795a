"""Hold a Group-DRO run's logged statistics against the replay of its batches."""

import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from dcell_audit.core.errors import InputError
from dcell_audit.core.results import Comparison, Finding
from dcell_audit.core.rules import finding, finite, problem_findings, status_of
from dcell_audit.engine.judgement import Judgement
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.group_dro.settings import GroupDroSettings
from dcell_audit.runs.history import History
from dcell_audit.runs.model import Problem

if TYPE_CHECKING:
    from dcell_audit.group_dro.replay import ReplayedPass

REGIMES = ("documented", "leaked")
_RELATIVE, _ABSOLUTE = 1e-4, 1e-6  # float32 running means, and weights that carry their history

Adjustments = dict[int, list[float]]  # the adj of each training epoch, where it is known


def from_batches(
    result: Judgement,
    history: History,
    settings: GroupDroSettings,
    adjustments: Adjustments,
    leaky: list[int],
) -> Finding | None:
    """The verdict, if the batches give one. Comparisons and remarks go into `result`."""
    from dcell_audit.group_dro.replay import replay_batches

    source = result.files[0]
    try:
        passes = replay_batches(result.files, settings, adjustments)
    except InputError as error:
        cause = f"cannot be replayed: {error.cause}"
        result.findings += problem_findings([Problem("capture-unreadable", error.path, cause)])
        return None
    attempts: Counter[tuple[str, int]] = Counter()
    for one in passes:
        result.comparisons += _compare(history, one, attempts[one.mode, one.epoch], str(source))
        attempts[one.mode, one.epoch] += 1

    # A statistic that is NaN both logged and recomputed is evidence for nothing.
    rows = [r for r in result.comparisons if {r.logged, *r.recomputed.values()} != {None}]
    replayed = {row.epoch for row in rows if row.metric == "train_avg_actual_loss"}
    if missing := len(set(history.series["train_avg_actual_loss"].step.tolist()) - replayed):
        cause = f"{missing:,} logged training epochs could not be replayed from it"
        result.findings += problem_findings([Problem("capture-incomplete", source, cause)])
    misses = {regime: [row for row in rows if not _agrees(row, regime)] for regime in REGIMES}
    if not replayed or (not any(misses.values()) and not replayed.issuperset(leaky)):
        return None
    verdict, result.regimes = _verdict(misses, len(rows), source)
    result.recomputed_status = status_of([verdict])
    return verdict


def _verdict(
    misses: dict[str, list[Comparison]], compared: int, source: Path
) -> tuple[Finding, tuple[str, ...]]:
    if not misses["documented"]:
        message = f"The documented loss gives all {compared:,} statistics."
        return finding("valid-objective", message, source, values=compared), ("documented",)
    if not misses["leaked"]:
        lead = (
            f"The leak gives all {compared:,} statistics. It raises {len(misses['documented']):,} "
            "logged training losses; the comparisons give the corrected values."
        )
        return _on_worst("adjustment-leaked", lead, misses, "documented", source), ("leaked",)
    closest = min(REGIMES, key=lambda regime: len(misses[regime]))
    lead = f"Even under {closest}, {len(misses[closest]):,} of {compared:,} statistics differ."
    return _on_worst("statistics-differ", lead, misses, closest, source), ()


def _on_worst(
    rule: str, lead: str, misses: dict[str, list[Comparison]], regime: str, source: Path
) -> Finding:
    row = max(misses[regime], key=lambda r: abs((r.logged or 0) - (r.recomputed[regime] or 0)))
    logged, true = (math.nan if v is None else v for v in (row.logged, row.recomputed[regime]))
    worst = f"{row.metric} at epoch {row.epoch} is logged as {logged:.6g} and should be {true:.6g}."
    evidence = {"logged": logged, "corrected": true, "tolerance": row.tolerance}
    return finding(rule, f"{lead} {worst}", source, step=row.epoch, **evidence)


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
            values = {regime: finite(one.stats[regime][name]) for regime in REGIMES}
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
