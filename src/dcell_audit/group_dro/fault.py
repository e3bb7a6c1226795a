"""The verdict on a PEAL Group-DRO run, from its logs and its batches."""

import re
from collections.abc import Iterator

import numpy as np

from dcell_audit.core.curves import curve
from dcell_audit.core.evidence import Evidence
from dcell_audit.core.judgement import Judgement, PartJudgement, contradictions, decisive
from dcell_audit.core.results import Curve, Finding
from dcell_audit.core.rules import NO_USABLE_LOSS, VALID_OBJECTIVE
from dcell_audit.core.status import Status
from dcell_audit.core.weighing import Verdict, weigh
from dcell_audit.files.capture_paths import batch_files
from dcell_audit.group_dro import logs, rules
from dcell_audit.group_dro.batches import Replayed, from_batches
from dcell_audit.group_dro.case import Case
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.group_dro.identities import MODES, check_identities, per_group
from dcell_audit.group_dro.rules import REGIMES
from dcell_audit.group_dro.settings import KEYS, is_group_dro, read_group_dro_settings
from dcell_audit.runs.history import History
from dcell_audit.runs.model import Run
from dcell_audit.runs.vocabulary import Vocabulary

SOURCES = (logs.from_config, logs.from_moving_averages)

_METRIC = re.compile(
    r"(train|val|test)_(\w+_group:[01]-[01]|avg_(actual_loss|per_sample_loss|acc|group_acc)"
    r"|worst_group_acc|model_norm_sq|reg_loss)|group_[01]-[01]_adj"
)


def metric_name(logged: str) -> str | None:
    return logged if _METRIC.fullmatch(logged) else None


VOCABULARY = Vocabulary((metric_name,), other_keys=KEYS)


class GroupDro:
    def recognises(self, run: Run) -> bool:
        is_logged = any("_group:" in name for name in run.history.series)
        return is_logged or any(map(is_group_dro, run.configs))

    def other_model(self, run: Run) -> str | None:
        return None

    def judge(self, run: Run, *, curves: bool) -> Judgement:
        result = Judgement("group_dro", curves=_curves(run.history) if curves else [])
        config = next(filter(is_group_dro, run.configs), None)
        if config is None:
            message = "It has Group-DRO statistics but no config.yaml to give its adjustment."
            result.parts[1] = PartJudgement([rules.LEAK_POSSIBLE.finding(message)], [], REGIMES.all)
            return result
        settings = read_group_dro_settings(config)
        cases = [
            Case(number, part, settings, tuple(p.history for p in run.parts[: number - 1]))
            for number, part in enumerate(run.parts, 1)
            if not part.missing_steps
        ]
        result.files = [path for folder in run.job.folders for path in batch_files(folder)]
        replays = [from_batches(case, result.files) for case in cases]
        # The batches are of one attempt. Once they fit one, the others have none.
        fits_one = any(replayed.fits for replayed in replays)
        for case, replayed in zip(cases, replays, strict=True):
            replayed = replayed if replayed.fits or not fits_one else Replayed()
            result.parts[case.number] = _judge_part(case, replayed)
            result.comparisons += replayed.comparisons
        return result


def _judge_part(case: Case, replayed: Replayed) -> PartJudgement:
    identities, checked = check_identities(case.history, case.settings.weight_decay)
    evidence = [*(one for source in SOURCES for one in source(case)), *replayed.evidence]
    verdict = weigh(REGIMES, evidence)
    losses = case.history.aligned("train_avg_actual_loss")[0].value
    if verdict.status.gate != "fail" and not (checked and np.isfinite(losses).any()):
        headline = NO_USABLE_LOSS.finding("No training epoch has finite statistics.")
    else:
        headline = _headline(case, evidence, verdict)
    findings = [headline, *identities, *_unused(case), *replayed.findings, *contradictions(verdict)]
    judged = PartJudgement.weighed(REGIMES, evidence, verdict, findings)
    judged.alpha = case.settings.alpha
    return judged


def _headline(case: Case, evidence: list[Evidence], verdict: Verdict) -> Finding:
    if verdict.status == Status.MISMATCH:
        return rules.STATISTICS_DIFFER.finding(evidence[-1].reason, evidence[-1].file)
    if verdict.status == Status.INCONCLUSIVE:
        lead = "Its config.yaml was saved by a later restart, so its own adjustment is unknown."
        if case.leaky:
            lead = (
                f"In {len(case.leaky):,} epochs PEAL 0.1.0 would have leaked the adjustment into "
                "the logged losses, and the logs name no version."
            )
        message = " ".join([lead, *(one.reason for one in evidence)])
        return rules.LEAK_POSSIBLE.finding(message, epochs=len(case.leaky))
    shown = decisive(REGIMES, evidence, verdict)[0]
    if verdict.status == Status.AFFECTED:
        return rules.ADJUSTMENT_LEAKED.finding(shown.reason, shown.file)
    rule = VALID_OBJECTIVE if shown.recomputed else rules.LEAK_UNREACHABLE
    return rule.finding(shown.reason, shown.file)


def _unused(case: Case) -> Iterator[Finding]:
    settings = case.settings
    if settings.btl or case.leaky or not case.epochs:
        return
    why = "unless its btl option is on, PEAL applies it only while every value is positive"
    if any(settings.adj):
        message = f"The adjustment {settings.adj} is configured but was never applied: {why}."
        yield rules.ADJUSTMENT_IGNORED.finding(message, lowest=min(settings.adj))
    elif settings.automatic_adjustment:
        message = f"The automatic adjustment was never applied: {why}."
        yield rules.AUTOMATIC_ADJUSTMENT_IDLE.finding(message)


def _curves(history: History) -> list[Curve]:
    return [
        curve(f"{mode}_{statistic}_group", group, series.step, series.value)
        for mode in MODES
        for statistic in ("avg_loss", "avg_acc")
        for group, name in zip(GROUPS, per_group(mode, statistic), strict=True)
        if (series := history.series.get(name))
    ]
