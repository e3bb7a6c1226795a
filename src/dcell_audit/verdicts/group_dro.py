"""The verdict on a PEAL Group-DRO run, from its logs and its batches."""

import math
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from dcell_audit.arrays import Array
from dcell_audit.curves import curve
from dcell_audit.errors import InputError
from dcell_audit.groups import GROUPS
from dcell_audit.results import Comparison, Curve, Finding
from dcell_audit.runs.capture_files import batch_files
from dcell_audit.runs.group_dro_settings import GroupDroSettings
from dcell_audit.runs.history import History
from dcell_audit.runs.model import Problem, Run
from dcell_audit.verdicts.group_dro_identities import (
    MODES,
    check_identities,
    group_fractions,
    per_group,
    table,
)
from dcell_audit.verdicts.judgement import Judgement, Means
from dcell_audit.verdicts.rules import finding, finite, problem_findings, status_of

if TYPE_CHECKING:
    from dcell_audit.replay.group_dro import ReplayedPass

REGIMES = ("documented", "leaked")
_RELATIVE, _ABSOLUTE = 1e-4, 1e-6  # float32 running means, and weights that carry their history
_FEWEST_EPOCHS = 8

Adjustments = dict[int, list[float]]  # the adj of each training epoch, where it is known


def is_group_dro(run: Run) -> bool:
    return run.content.group_dro is not None or "train_exp_avg_loss_group:0-0" in run.history


def judge(run: Run, means: Means) -> Judgement:
    settings, history = run.content.group_dro, run.history
    epochs = sorted(set(history.aligned("train_avg_actual_loss")[0].step.tolist()))
    result = Judgement("group_dro", [], curves=_curves(history) if means.curves else [])
    if settings is None:
        message = "It has Group-DRO statistics but no config.yaml to give its adjustment."
        result.findings, result.regimes = [finding("leak-possible", message)], REGIMES
        return result
    if not epochs:
        result.findings = [finding("never-trained", "It logged no training epoch.")]
        return result
    adjustments = _adjustments(history, settings, epochs)
    leaky = [e for e in epochs if not settings.btl and min(adjustments.get(e, [1])) > 0]
    identities, checked = check_identities(history, settings.weight_decay)
    verdict, result.regimes = _from_logs(history, adjustments, leaky, checked)
    result.alpha = settings.alpha
    result.files = [path for folder in run.folders for path in batch_files(folder)]
    if result.files:
        verdict = _from_batches(result, history, settings, adjustments, leaky) or verdict
    result.findings = [verdict, *identities, *_unused(settings, leaky), *result.findings]
    return result


def _adjustments(history: History, settings: GroupDroSettings, epochs: list[int]) -> Adjustments:
    if not settings.automatic_adjustment:
        return dict.fromkeys(epochs, settings.adj)
    steps, values = table(history, *(f"group_{group}_adj" for group in GROUPS))
    return {0: settings.adj, **dict(zip((steps + 1).tolist(), values.tolist(), strict=True))}


def _unused(settings: GroupDroSettings, leaky: list[int]) -> list[Finding]:
    if settings.btl or leaky:
        return []
    why = "without btl, PEAL applies it only while every value is positive"
    if any(settings.adj):
        message = f"The adjustment {settings.adj} is configured but was never applied: {why}."
        return [finding("adjustment-ignored", message, lowest=min(settings.adj))]
    if settings.automatic_adjustment:
        message = f"The automatic adjustment was never applied: {why}."
        return [finding("automatic-adjustment-idle", message)]
    return []


def _from_logs(
    history: History, adjustments: Adjustments, leaky: list[int], checked: int
) -> tuple[Finding, tuple[str, ...]]:
    if not checked or not np.isfinite(history.series["train_avg_actual_loss"].value).any():
        return finding("no-usable-loss", "No training epoch has finite statistics."), REGIMES
    if not leaky:
        message = "No epoch had every adjustment positive with btl off, so nothing could leak."
        return finding("leak-unreachable", message, values_checked=checked), ("documented",)
    epochs, values = table(
        history, *per_group("train", "avg_loss"), *per_group("train", "exp_avg_loss")
    )
    rows = np.isin(epochs, [epoch for epoch in leaky if epoch in adjustments])
    gaps = values[rows, : len(GROUPS)] - values[rows, len(GROUPS) :]
    typical = np.median(gaps, axis=0) if len(gaps) else np.full(len(GROUPS), np.nan)
    evidence = {f"gap_{group}": gap for group, gap in zip(GROUPS, typical.tolist(), strict=True)}
    shown = ", ".join(f"{gap:.3g}" for gap in typical)
    message = f"The groups' logged training losses lie {shown} above their moving averages."
    adj = np.array([adjustments[epoch] for epoch in epochs[rows].tolist()])
    if _shows_leak(gaps, adj, group_fractions(history, "train")):
        message += " Epoch after epoch, that is in proportion to adj / sqrt(group size): the leak."
        return finding("adjustment-leaked", message, None, **evidence), ("leaked",)
    message = (
        f"In {len(leaky):,} epochs PEAL 0.1.0 would have leaked the adjustment into the logged "
        f"losses, and the logs name no version. {message} That gap is too noisy to decide."
    )
    return finding("leak-possible", message, None, epochs=len(leaky), **evidence), REGIMES


def _shows_leak(gaps: Array, adj: Array, fractions: Array | None) -> bool:
    """Whether every group's gap is the same multiple of adj / sqrt(fraction), and steadily so."""
    if fractions is None or fractions.min() <= 0 or len(gaps) < _FEWEST_EPOCHS:
        return False
    multiples = (gaps * np.sqrt(fractions) / adj)[len(gaps) // 4 :]  # past the steep start
    by_group, (early, late) = multiples.mean(0), (h.mean() for h in np.array_split(multiples, 2))
    common = by_group.mean()
    error = multiples.std(0, ddof=1) / math.sqrt(len(multiples))
    steady = max(abs(by_group - common).max(), abs(early - late), error.max()) < 0.2 * common
    return bool(steady and (multiples > 0).mean() > 0.95)


def _from_batches(
    result: Judgement,
    history: History,
    settings: GroupDroSettings,
    adjustments: Adjustments,
    leaky: list[int],
) -> Finding | None:
    from dcell_audit.replay.group_dro import replay_batches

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
    rows = [
        row for row in result.comparisons if row.logged is not None or any(row.recomputed.values())
    ]
    misses = {regime: [row for row in rows if not _agrees(row, regime)] for regime in REGIMES}
    replayed = {row.epoch for row in rows if row.metric.startswith("train")}
    unseen = [epoch for epoch in leaky if epoch not in replayed]
    if not replayed or (not any(misses.values()) and unseen):
        cause = "lacks the logged training epochs that would decide"
        result.findings += problem_findings([Problem("capture-incomplete", source, cause)])
        return None

    counted = f"all {len(rows):,} statistics"
    if not misses["documented"]:
        verdict = finding(
            "valid-objective", f"The documented loss gives {counted}.", source, values=len(rows)
        )
        result.regimes = ("documented",)
    else:
        closest = min(REGIMES, key=lambda regime: len(misses[regime]))
        wrong = misses[closest] or misses["documented"]
        regime = closest if misses[closest] else "documented"
        row = max(wrong, key=lambda row: abs((row.logged or 0) - (row.recomputed[regime] or 0)))
        logged, true = (math.nan if v is None else v for v in (row.logged, row.recomputed[regime]))
        worst = (
            f"{row.metric} at epoch {row.epoch} is logged as {logged:.6g} and should be {true:.6g}."
        )
        if misses[closest]:
            rule, result.regimes = "statistics-differ", ()
            lead = f"Even under {closest}, {len(wrong):,} of {len(rows):,} statistics differ."
        else:
            rule, result.regimes = "adjustment-leaked", ("leaked",)
            lead = (
                f"The leak gives {counted}. It raises {len(wrong):,} logged training losses and "
                "leaves the model as it is; the comparisons give the corrected values."
            )
        evidence = {"logged": logged, "corrected": true, "tolerance": row.tolerance}
        verdict = finding(rule, f"{lead} {worst}", source, step=row.epoch, **evidence)
    result.recomputed_status = status_of([verdict])
    return verdict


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


def _curves(history: History) -> list[Curve]:
    return [
        curve(f"{mode}_{statistic}_group", group, series.step, series.value)
        for mode in MODES
        for statistic in ("avg_loss", "avg_acc")
        for group, name in zip(GROUPS, per_group(mode, statistic), strict=True)
        if (series := history.series.get(name))
    ]
