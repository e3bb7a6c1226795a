"""One job, from its files to its result. This is the unit of work that workers get."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path

import numpy as np

from dcell_audit.core.results import Finding, InputFile, RunResult, Status
from dcell_audit.core.rules import RULES, finding, problem_findings, status_of
from dcell_audit.dcell import fault as dcell
from dcell_audit.engine.judgement import Judgement, Options
from dcell_audit.group_dro import fault as group_dro
from dcell_audit.runs.loading import load_job
from dcell_audit.runs.model import Job, Run


def audit_job(job: Job, options: Options) -> RunResult:
    try:
        with np.errstate(all="ignore"):  # the rules deal with NaN and infinity themselves
            return _combined([_audit_run(job, run, options) for run in load_job(job)])
    except Exception as error:  # one bad run never stops the others
        return failed(job, f"{type(error).__name__}: {error}")


def failed(job: Job, cause: str) -> RunResult:
    path = job.parts[0].path
    found = finding("unreadable-file", f"{path.name}: its audit failed ({cause[:300]}).", path)
    return RunResult(job.id, None, Status.UNREADABLE, findings=(found,))


def _audit_run(job: Job, run: Run, options: Options) -> RunResult:
    judge = group_dro.judge if group_dro.is_group_dro(run) else dcell.judge
    judged = judge(run, options)
    findings = judged.findings
    if not any(found.rule == "other-model" for found in findings):
        findings = [*findings, *_divergence(run), *problem_findings(run.content.problems)]
    status = status_of(findings)
    # A reassuring finding would mislead beside a worse one.
    findings = [f for f in findings if RULES[f.rule].status in (None, status) or f.gate != "pass"]
    return RunResult(
        job.id,
        judged.loss,
        status,
        "recomputed" if status == judged.recomputed_status else "logs",
        judged.regimes,
        judged.alpha,
        run.settings.reduction,
        findings=tuple(
            sorted(findings, key=lambda f: (RULES[f.rule].status or Status.SKIPPED).rank)
        ),
        comparisons=tuple(judged.comparisons),
        estimate=judged.estimate,
        gap=judged.gap,
        best_epoch=judged.best_epoch,
        name=job.name,
        started=_date(run.history.started),
        gpu_hours=_gpu_hours(run),
        ranks=tuple(sorted(job.ranks)),
        samples=str(judged.samples) if judged.samples else None,
        inputs=_inputs(run, judged),
        curves=tuple(judged.curves),
    )


def _combined(stints: list[RunResult]) -> RunResult:
    """The worst stint speaks for a job that was resumed under another objective."""
    if len(stints) == 1:
        return stints[0]
    worst = min(stints, key=lambda stint: (stint.status.rank, stint.basis))
    history = "; ".join(f"{s.status} from {s.started or 'an unknown date'}" for s in stints)
    message = f"It was resumed with other loss settings, and each stint was judged: {history}."
    others = [f for s in stints if s is not worst for f in s.findings if f.gate != "pass"]
    hours = [stint.gpu_hours for stint in stints if stint.gpu_hours is not None]
    changed = finding("objective-changed", message, stints=len(stints))
    return replace(
        worst,
        findings=(*worst.findings, *(f for f in others if f not in worst.findings), changed),
        comparisons=tuple(row for stint in stints for row in stint.comparisons),
        gpu_hours=sum(hours) if hours else None,
        inputs=tuple(dict.fromkeys(file for stint in stints for file in stint.inputs)),
    )


def _divergence(run: Run) -> list[Finding]:
    losses = {name: series for name, series in run.history.series.items() if "loss" in name}
    bad = {name: series.step[~np.isfinite(series.value)] for name, series in losses.items()}
    bad = {name: steps for name, steps in bad.items() if len(steps)}
    if not bad:
        return []
    name = min(bad, key=lambda name: (bad[name][0], len(name)))
    step, count = int(bad[name][0]), len(bad[name])
    message = (
        f"{name} is NaN or infinite on {count:,} of {len(losses[name].step):,} steps, first at "
        f"step {step}. Such steps count as evidence for no regime."
    )
    return [finding("diverged", message, step=step, count=count)]


def _date(moment: float | None) -> str | None:
    with suppress(ValueError, OverflowError, OSError):
        return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d}" if moment else None
    return None


def _gpu_hours(run: Run) -> float | None:
    devices = run.settings.ranks or (run.other_ranks and run.other_ranks + 1)
    if not (run.settings.on_gpu and devices and 0 < (run.history.seconds or 0) < np.inf):
        return None
    return round(devices * (run.history.seconds or 0) / 3600, 3)


def _inputs(run: Run, judged: Judgement) -> tuple[InputFile, ...]:
    files = []
    refused = {p.path for p in run.content.problems if p.rule == "unreadable-file"}
    for path in dict.fromkeys([*run.content.files, *judged.files]):
        if path not in refused:  # it may be far too large to read
            digest = judged.digests.get(path) or _digest(path, path.stat().st_mtime_ns)
            files.append(InputFile(str(path), digest))
    return tuple(files)


@lru_cache(maxsize=64)  # many runs share a runs table and the samples
def _digest(path: Path, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
