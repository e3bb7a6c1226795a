"""Join the verdicts on a run's parts into its result. The worst part speaks for the run."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from dcell_audit.core.judgement import Judgement, PartJudgement
from dcell_audit.core.results import Basis, Finding, InputFile, PartResult, RunResult
from dcell_audit.core.rules import status_of
from dcell_audit.core.status import Status
from dcell_audit.core.words import day
from dcell_audit.engine.rules import OBJECTIVE_CHANGED
from dcell_audit.runs.model import Part, Run
from dcell_audit.runs.ranks import slurm_job_of

_MOST_OF_A_RULE = 3  # a run that updates its config every epoch would repeat each finding
_PARTS_NAMED = 8


def run_result(run: Run, judged: Judgement, inputs: tuple[InputFile, ...]) -> RunResult:
    numbers = sorted(judged.parts)
    parts = [_part_result(n, run.parts[n - 1], judged.parts[n]) for n in numbers]
    findings = [
        _about(found, part) if len(run.parts) > 1 else found
        for part in parts
        for found in judged.parts[part.number].findings
    ]
    job, history = run.job, run.history
    result = RunResult(
        job.id,
        judged.loss,
        Status.INCONCLUSIVE,
        comparisons=tuple(judged.comparisons),
        estimate=judged.estimate,
        gap=judged.gap,
        best_epoch=judged.best_epoch,
        name=job.name,
        started=day(history.started),
        gpu_hours=_gpu_hours(run),
        ranks=tuple(sorted(rank.id for rank in job.other_ranks)),
        samples=str(judged.samples) if judged.samples else None,
        inputs=inputs,
        evidence=tuple(one for n in numbers for one in judged.parts[n].evidence),
        scores=judged.scores,
        ended=day(run.ended),
        slurm_job=slurm_job_of(job),
        commit=next((part.commit for part in reversed(run.parts) if part.commit), None),
        curves=tuple(judged.curves),
    )
    return concluded(result, parts, [*findings, *judged.findings, *_changes(parts)])


def concluded(
    result: RunResult, parts: Iterable[PartResult], findings: Iterable[Finding]
) -> RunResult:
    """The result, with the status that these parts and findings give it."""
    parts, findings = tuple(parts), list(findings)
    status = status_of(findings)
    result = replace(result, status=status, findings=_worth_telling(findings, status), parts=parts)
    if not parts:
        return result
    worst_status = min((part.status for part in parts), key=lambda own: own.rank)
    worst = [part for part in parts if part.status == worst_status]
    # One proof is enough for a fault, but a pass needs one for every part.
    holds = all if status == Status.UNAFFECTED else any
    is_recomputed = status == worst_status and holds(p.basis == "recomputed" for p in worst)
    known = [part for part in reversed(worst) if part.regimes] or list(reversed(parts))
    return replace(
        result,
        basis="recomputed" if is_recomputed else "logs",
        regimes=tuple(dict.fromkeys(regime for part in worst for regime in part.regimes)),
        alpha=known[0].alpha,
        declared=known[0].declared,
    )


def _part_result(number: int, part: Part, judged: PartJudgement) -> PartResult:
    status = status_of(judged.findings)
    basis: Basis = "recomputed" if status == judged.recomputed_status else "logs"
    return PartResult(
        number,
        status,
        basis,
        judged.regimes,
        judged.alpha,
        judged.declared,
        part.steps,
        day(part.history.started),
        part.commit,
    )


def part_label(part: PartResult) -> str:
    steps = f" (steps {part.steps[0]:,} to {part.steps[1]:,})" if part.steps else ""
    return f"Part {part.number}{steps}"


def _about(found: Finding, part: PartResult) -> Finding:
    return replace(found, message=f"{part_label(part)}: {found.message}", part=part.number)


def _changes(parts: list[PartResult]) -> list[Finding]:
    judged = [part for part in parts if part.regimes]
    is_one = not judged or set(judged[0].regimes).intersection(*(p.regimes for p in judged))
    if is_one and len({(part.alpha, part.declared) for part in judged}) < 2:
        return []
    each = "; ".join(f"{part_label(p).lower()} {_settings(p)}" for p in judged[:_PARTS_NAMED])
    message = f"It was restarted or resumed with other loss settings: {each}."
    return [OBJECTIVE_CHANGED.finding(message, parts=len(parts))]


def _settings(part: PartResult) -> str:
    objective = f"declares {part.declared}" if part.declared else "declares no reduction"
    if len(part.regimes) == 1:
        objective = f"optimised {part.regimes[0]}"
    return objective + (f" with alpha {part.alpha:g}" if part.alpha is not None else "")


def _worth_telling(findings: list[Finding], status: Status) -> tuple[Finding, ...]:
    """Worst first. A reassuring finding would mislead beside a worse one."""
    counts: Counter[str] = Counter()
    told = []
    for found in sorted(findings, key=lambda own: (own.status or Status.SKIPPED).rank):
        counts[found.rule] += 1
        misleads = found.gate == "pass" and found.status not in (None, status)
        if not misleads and counts[found.rule] <= _MOST_OF_A_RULE:
            told.append(found)
    return tuple(told)


def _gpu_hours(run: Run) -> float | None:
    trainer, others = run.parts[-1].trainer, len(run.job.other_ranks)
    devices = trainer.ranks or (others and others + 1)
    if len(run.parts) == 1:  # the config may give too few nodes
        devices = devices and max(devices, others + 1)
    seconds = run.content.seconds or 0
    if not (trainer.on_gpu and devices and 0 < seconds < math.inf):
        return None
    return round(devices * seconds / 3600, 3)
