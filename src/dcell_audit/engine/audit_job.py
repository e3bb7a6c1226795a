"""One job, from its files to its result. This is the unit of work that workers get."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dcell_audit.any_model import fault as any_model
from dcell_audit.any_model.console import OF_ANOTHER_RUN
from dcell_audit.core.errors import InputError
from dcell_audit.core.judgement import Judgement, PartJudgement
from dcell_audit.core.results import RunResult
from dcell_audit.core.rules import Problem, problem_findings
from dcell_audit.core.status import Status
from dcell_audit.core.words import day
from dcell_audit.engine.digests import Digests
from dcell_audit.engine.divergence import divergence
from dcell_audit.engine.faults import VOCABULARY, faults
from dcell_audit.engine.options import Options
from dcell_audit.engine.result import run_result
from dcell_audit.engine.rules import STEPS_MISSING, UNPROVEN_ORIGIN
from dcell_audit.runs.loading import load_job
from dcell_audit.runs.model import Job, Run
from dcell_audit.runs.origins import late_origins
from dcell_audit.runs.rules import UNREADABLE_FILE

_log = logging.getLogger(__name__)


def audit_job(job: Job, options: Options) -> RunResult:
    try:
        with np.errstate(all="ignore"):  # the rules deal with NaN and infinity themselves
            result = _audit(job, options)
    except Exception as error:  # one bad run never stops the others
        _log.info("The audit of %s failed.", job.id, exc_info=True)
        return failed(job, f"{type(error).__name__}: {error}; --verbose shows where")
    for one in result.evidence:
        _log.info("%s, part %d: %s", job.id, one.part, one.reason)
    return result


def failed(job: Job, cause: str) -> RunResult:
    path = job.files[0].path if job.files else job.consoles[0]
    found = UNREADABLE_FILE.finding(f"{path.name}: its audit failed ({cause[:300]}).", path)
    return RunResult(job.id, None, Status.UNREADABLE, findings=(found,))


def unattributed_consoles(results: Iterable[RunResult]) -> list[Job]:
    """A warning that none of the runs in its file can be blamed for is a run of its own."""
    results = list(results)
    known = {file.path for run in results if run.loss == "other" for file in run.inputs}
    files = {e.file for run in results for e in run.evidence if e.source == OF_ANOTHER_RUN}
    return [Job(Path(f).name, (), consoles=(Path(f),)) for f in sorted(filter(None, files - known))]


def is_no_run(result: RunResult) -> bool:
    """True of a console that holds no warning and belongs to no run, and of a run left out."""
    return not result.findings


def _audit(job: Job, options: Options) -> RunResult:
    digests = Digests(
        (file.path for file in job.files if callable(file.content)),
        job.consoles + job.shared_consoles,
    )
    run = load_job(job, VOCABULARY)
    ended = day(run.ended)
    is_old = options.since and ended and ended < options.since and not job.is_origin
    is_quiet = not (job.files or run.content.problems or any_model.warned_parts(run))
    if is_old or is_quiet:
        _log.info("Left out %s: %s.", job.id, "it is too old" if is_old else "it holds no warning")
        return RunResult(job.id, None, Status.SKIPPED, ended=ended)
    problems = list(run.content.problems)
    try:
        judged = _judge(run, options)
    except InputError as error:
        judged = Judgement(None)
        problems.append(Problem.of(UNREADABLE_FILE, error))
    judged.findings += problem_findings(problems)
    refused = {p.path for p in problems if p.rule == UNREADABLE_FILE}  # they may be far too large
    read = (path for path in (*run.content.files, *judged.files) if path not in refused)
    result = run_result(run, judged, digests.of(read, judged.digests))
    shared = [replace(one, allows=result.regimes) for one in any_model.shared_evidence(run)]
    return replace(result, evidence=(*result.evidence, *shared))


def _judge(run: Run, options: Options) -> Judgement:
    known = faults(options)
    fault = next((fault for fault in known if fault.recognises(run)), None)
    reasons = [] if fault else [reason for own in known if (reason := own.other_model(run))]
    if not reasons and (untrained := any_model.never_trained(run)):
        return Judgement(None, findings=[untrained])
    if fault is None:
        return any_model.judge(run, reasons)
    judged = fault.judge(run, curves=options.curves)
    for number, warned in any_model.warned_parts(run).items():
        # A fault that has not weighed the console itself is still subject to the warning.
        own = judged.parts.get(number, PartJudgement([]))
        if not any(one.source == warned.evidence[0].source for one in own.evidence):
            findings, evidence = own.findings + warned.findings, own.evidence + warned.evidence
            judged.parts[number] = replace(own, findings=findings, evidence=evidence)
    for number, part in enumerate(run.parts, 1):
        if part.missing_steps:
            message = "No loss was found for these steps, so nothing shows what they optimised."
            judged.parts[number] = PartJudgement([STEPS_MISSING.finding(message)])
    for source in late_origins(run):
        message = f"Its config was later updated to say that it began from the weights of {source}."
        judged.findings.append(UNPROVEN_ORIGIN.finding(message))
    judged.findings += divergence(run)
    return judged
