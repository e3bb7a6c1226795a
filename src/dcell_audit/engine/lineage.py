"""A run that began from another's weights is no better than that run."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from dcell_audit.core.results import Finding, RunResult
from dcell_audit.core.rules import VALID_OBJECTIVE
from dcell_audit.core.status import Status
from dcell_audit.core.words import listed
from dcell_audit.dcell.rules import DECLARED_OBJECTIVE
from dcell_audit.engine.result import concluded
from dcell_audit.engine.rules import AFFECTED_ORIGIN, STEPS_MISSING, UNPROVEN_ORIGIN
from dcell_audit.group_dro.rules import ADJUSTMENT_LEAKED
from dcell_audit.runs.origins import Origin


def with_lineage(
    results: Iterable[RunResult], origins: Mapping[str, list[Origin]]
) -> list[RunResult]:
    runs = {run.id: run for run in results}
    for run_id in _parents_first(origins):
        if runs[run_id].loss is not None or _affected(runs, origins[run_id]):
            runs[run_id] = _with_origins(runs[run_id], origins[run_id], runs)
    return list(runs.values())


def _parents_first(origins: Mapping[str, list[Origin]]) -> Iterator[str]:
    waiting = {run: {p for origin in own for p in origin.runs} for run, own in origins.items()}
    while waiting:
        ready = [run for run, parents in waiting.items() if parents.isdisjoint(waiting.keys())]
        for run in ready or [min(waiting)]:  # configs can name each other
            del waiting[run]
            yield run


def _affected(runs: Mapping[str, RunResult], origins: Iterable[Origin]) -> list[str]:
    """Group DRO's leak leaves the weights alone."""
    return [
        parent.id
        for parent in (runs[run] for origin in origins for run in origin.runs)
        if any(
            found.rule == AFFECTED_ORIGIN.name
            or (found.status == Status.AFFECTED and found.rule != ADJUSTMENT_LEAKED.name)
            for found in parent.findings
        )
    ]


def _with_origins(
    run: RunResult, origins: list[Origin], runs: Mapping[str, RunResult]
) -> RunResult:
    added = [found for origin in origins if (found := _finding(origin, runs))]
    parts, findings = run.parts, run.findings
    first = next((found for found in findings if found.part == 1), None)
    is_missing = first and first.rule == STEPS_MISSING.name
    is_sound = all(found.rule == DECLARED_OBJECTIVE.name for found in added)
    if is_missing and is_sound and _covers(run, origins, runs):
        parts, findings = parts[1:], tuple(found for found in findings if found is not first)
        if parts[0].status == Status.UNAFFECTED:
            message = f"Its earlier steps are those of {listed(origins[0].runs)}."
            findings += (VALID_OBJECTIVE.finding(message),)
    run = replace(run, origin=listed(origins[0].runs) or origins[0].source)
    return concluded(run, parts, [*findings, *added])


def _covers(run: RunResult, origins: list[Origin], runs: Mapping[str, RunResult]) -> bool:
    """Whether the runs that it began from logged the steps that its own log lacks."""
    missing, following = run.parts[0].steps, run.parts[1].steps
    parents = [runs[parent] for origin in origins for parent in origin.runs]
    reached = max((part.steps[1] for p in parents for part in p.parts if part.steps), default=-1)
    # The missing steps end at its first logged one, which lies up to an interval past the resume.
    interval = min(
        (p.steps[0] + 1 for parent in parents for p in parent.parts if p.steps), default=0
    )
    return bool(missing and following and missing[1] <= reached + 2 * interval)


def _finding(origin: Origin, runs: Mapping[str, RunResult]) -> Finding | None:
    began = "It was forked from" if origin.is_fork else "It began from the weights of"
    if affected := _affected(runs, [origin]):
        message = f"{began} {listed(affected)}, whose training had a faulty loss."
        return AFFECTED_ORIGIN.finding(message)
    if not origin.runs:
        return UNPROVEN_ORIGIN.finding(f"{began} {origin.source}, a run that is not in this audit.")
    declared = None
    for parent in map(runs.__getitem__, origin.runs):
        shortcomings = {found.rule for found in parent.findings if found.gate != "pass"}
        if shortcomings - {DECLARED_OBJECTIVE.name, ADJUSTMENT_LEAKED.name}:
            return UNPROVEN_ORIGIN.finding(f"{began} {parent.id}, whose status is {parent.status}.")
        if DECLARED_OBJECTIVE.name in shortcomings:
            declared = f"{began} {parent.id}, for which only its config speaks."
    return DECLARED_OBJECTIVE.finding(declared) if declared else None
