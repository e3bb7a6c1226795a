"""Recompute a run's captures and checkpoints, and say which of them could not be used."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from dcell_audit.core.results import Finding
from dcell_audit.core.rules import CAPTURE_UNREADABLE, Problem, problem_findings
from dcell_audit.core.words import percent
from dcell_audit.dcell import rules
from dcell_audit.dcell.case import Case, Inputs
from dcell_audit.dcell.fit import Fit, fit_point
from dcell_audit.dcell.replay.recomputed import Recomputed
from dcell_audit.files.capture_paths import export_captures, run_captures
from dcell_audit.runs.model import Job

_USUAL_MISS = 0.3  # other ranks' BatchNorm statistics were seen to move the primary loss by 0.2
_CLEARLY = 10  # times as close; errors of replays with several ranks scatter by about that much


@dataclass
class Recomputation:
    fits: list[Fit] = field(default_factory=list)  # those whose samples and weights are the run's
    findings: list[Finding] = field(default_factory=list)  # on the inputs, not on the loss
    files: list[Path] = field(default_factory=list)
    digests: dict[Path, str] = field(default_factory=dict)


def recompute(job: Job, cases: Mapping[int, Case], inputs: Inputs) -> Recomputation:
    result = Recomputation()
    folders = [folder for run_folder in job.folders for folder in run_captures(run_folder)]
    exports = (file for file in job.files if file.kind in ("history", "chart"))
    folders += (export_captures(file.path, file.id or file.name or "") for file in exports)
    if folders := [folder for folder in dict.fromkeys(folders) if folder.is_dir()]:
        _add_captures(result, folders, cases)
    if inputs.splits and job.checkpoints:
        _add_checkpoints(result, job, cases, inputs)
    elif inputs.splits:
        result.findings.append(rules.NO_CHECKPOINT.finding("No checkpoint of this run was found."))
    return result


def _fitted(points: list[Recomputed], cases: Mapping[int, Case]) -> list[Fit]:
    return [fit_point(cases[p.part].log, cases[p.part].identity, p) for p in points]


def _add_captures(result: Recomputation, folders: list[Path], cases: Mapping[int, Case]) -> None:
    from dcell_audit.dcell.replay.captures import recompute_captures

    captured = recompute_captures(folders, {number: case.log for number, case in cases.items()})
    for fit in _fitted(captured.steps, cases):
        if fit.outcome == "other-samples":
            cause = f"{_primary_miss(fit)}, so it is not of the step that was logged"
            captured.problems.append(Problem(CAPTURE_UNREADABLE, fit.point.source, cause))
        else:
            result.fits.append(fit)
    result.findings += problem_findings(captured.problems)
    result.files += captured.files
    for objection in captured.objections:
        cases[objection.part].objections.append(objection)


def _add_checkpoints(
    result: Recomputation, job: Job, cases: Mapping[int, Case], inputs: Inputs
) -> None:
    from dcell_audit.dcell.replay.validation import Replayer

    logs = {number: case.log for number, case in cases.items()}
    replayer = Replayer(job, logs, inputs.splits, inputs.device)
    fits = _fitted(replayer.replay(), cases)
    problems = replayer.problems
    has_exact = any(fit.exact for fit in fits)
    for fit in fits:
        result.files += filter(None, [fit.point.source, fit.point.samples])
        if problem := _stranger(fit, fits):
            problems[fit.point.source] = [problem]
            continue
        if problem := _problem(fit, has_exact):
            problems[fit.point.source] = [problem]
        if _is_own(fit, has_exact):
            case = cases[fit.point.part]
            case.checkpoints.append(fit.point)
            case.opened = replayer.latest
    good = [fit for fit in fits if fit.point.source not in problems]
    own = [fit for fit in fits if fit.point.source not in job.guessed_checkpoints]
    if not has_exact and any(fit.outcome == "other-samples" for fit in own):
        good = []  # with no exact step to vouch for the samples, a near miss is only luck
    reported = []
    for path, found in problems.items():
        if not good:  # the replay failed, whatever the cause
            harmless = rules.CHECKPOINT_UNVALIDATED
            reported += [
                Problem(rules.CHECKPOINT_UNUSABLE, p.path, p.cause) if p.rule == harmless else p
                for p in found
            ]
        elif path not in job.guessed_checkpoints:
            reported += found
    result.fits += good
    result.findings += problem_findings(reported)
    result.digests = replayer.digests


def _stranger(fit: Fit, fits: list[Fit]) -> Problem | None:
    """An inexact replay lets a foreign checkpoint fit too, but the run's own fit better."""
    point = fit.point
    if fit.exact or fit.outcome in ("other-samples", "diverged"):
        return None
    for other in (other for other in fits if other.point.part == point.part and other.is_placed):
        is_rival = other.point.step == point.step and other.point.losses != point.losses
        # Of two that fit about as well, neither can be trusted.
        loses = is_rival and other.primary_miss < _CLEARLY * fit.primary_miss
        is_outlier = fit.primary_miss > max(_USUAL_MISS, _CLEARLY * other.primary_miss)
        if loses or is_outlier:
            cause = (
                f"{_primary_miss(fit)}, and {other.point.source.name} is "
                f"{percent(other.primary_miss)} off, so these weights may be another attempt's"
            )
            return Problem(rules.CHECKPOINT_UNUSABLE, point.source, cause)
    return None


def _is_own(fit: Fit, samples_are_right: bool) -> bool:
    """Whether the weights are the part's. Other ranks or other samples excuse a replay's miss."""
    doubt = fit.point.doubt
    assert doubt
    is_excused = not (samples_are_right or (doubt.one_rank and doubt.fits_batches))
    return fit.is_placed and (fit.outcome != "other-samples" or is_excused)


def _problem(fit: Fit, samples_are_right: bool) -> Problem | None:
    point = fit.point
    assert point.doubt
    assert point.samples
    if fit.outcome == "diverged":
        cause = f"its validation at step {point.step} logged NaN or infinity"
    elif fit.outcome == "other-primary":
        cause = "gives the logged MSE, but the logged primary loss is something else"
    elif fit.outcome == "other-samples" and samples_are_right:
        cause = f"{_primary_miss(fit)}, so its weights are not those of any logged validation"
        return Problem(rules.CHECKPOINT_UNUSABLE, point.source, cause)
    elif fit.outcome == "other-samples":
        cause = (
            f"with {point.source.name}, {_primary_miss(fit)}. That loss is the same under every "
            "objective, so these samples and weights are not what the run validated"
        )
        cause += (
            "" if point.doubt.one_rank else ", or its ranks' BatchNorm statistics differed much"
        )
        return Problem(rules.SAMPLES_DIFFER, point.samples, cause)
    elif not fit.is_placed:
        cause = "it may be another part's or another run's, and the replay is too inexact to tell"
    else:
        return None
    return Problem(rules.CHECKPOINT_UNVALIDATED, point.source, cause)


def _primary_miss(fit: Fit) -> str:
    off = f"{percent(fit.primary_miss)} off" if fit.primary_miss < 1 else "far from"
    point = fit.point
    return f"the primary loss at step {point.step} is {point.losses.primary:.6g}, {off} the log's"
