"""The verdict on a PEAL Group-DRO run, from its logs and its batches."""

import math

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.curves import curve
from dcell_audit.core.results import Curve, Finding
from dcell_audit.core.rules import finding
from dcell_audit.engine.judgement import Judgement, Options
from dcell_audit.files.capture_paths import batch_files
from dcell_audit.group_dro.batches import REGIMES, Adjustments, from_batches
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.group_dro.identities import (
    MODES,
    check_identities,
    group_fractions,
    per_group,
    table,
)
from dcell_audit.group_dro.settings import GroupDroSettings
from dcell_audit.runs.history import History
from dcell_audit.runs.model import Run

_FEWEST_EPOCHS = 8


def is_group_dro(run: Run) -> bool:
    return run.content.group_dro is not None or "train_exp_avg_loss_group:0-0" in run.history


def judge(run: Run, options: Options) -> Judgement:
    settings, history = run.content.group_dro, run.history
    epochs = sorted(set(history.aligned("train_avg_actual_loss")[0].step.tolist()))
    result = Judgement("group_dro", [], curves=_curves(history) if options.curves else [])
    if settings is None:
        message = "It has Group-DRO statistics but no config.yaml to give its adjustment."
        result.findings, result.regimes = [finding("leak-possible", message)], REGIMES
        return result
    if not epochs:
        result.findings = [finding("never-trained", "It logged no training epoch.")]
        return result
    adjustments = _adjustments(history, settings, epochs)
    leaky = [e for e in epochs if settings.would_leak(adjustments.get(e, [1]))]
    identities, checked = check_identities(history, settings.weight_decay)
    verdict, result.regimes = _from_logs(history, adjustments, leaky, checked)
    result.alpha = settings.alpha
    result.files = [path for folder in run.folders for path in batch_files(folder)]
    if result.files:
        verdict = from_batches(result, history, settings, adjustments, leaky) or verdict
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


def _curves(history: History) -> list[Curve]:
    return [
        curve(f"{mode}_{statistic}_group", group, series.step, series.value)
        for mode in MODES
        for statistic in ("avg_loss", "avg_acc")
        for group, name in zip(GROUPS, per_group(mode, statistic), strict=True)
        if (series := history.series.get(name))
    ]
