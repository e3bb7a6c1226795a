"""The phrases that several reports share."""

from collections import Counter
from collections.abc import Sequence

from dcell_audit.core.results import Finding, Results, RunResult
from dcell_audit.core.rules import NOTHING_TO_DO
from dcell_audit.core.status import Status
from dcell_audit.core.words import listed, percent, plural
from dcell_audit.reports.safe_text import shortened

FACT_COLUMNS = ("Name", "SLURM job", "Other ranks", "Dates", "Commit", "GPU-hours")
LONGEST_ID = 200  # an id can be a whole path, and a report has limited room
_MOST_OBJECTIVES = 3  # a longer list only says that the objective is not known


def number(value: float | None, digits: int = 4) -> str:
    return "n/a" if value is None else f"{value:.{digits}g}"


def hours(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def distance(relative: float | None) -> str:
    """How far two values lie apart, given their difference over the smaller one."""
    if relative is None:
        return "not finite"
    if relative < 1:
        return percent(relative)
    return f"factor {1 + relative:,.{0 if relative > 9 else 1}f}"


def some(ids: Sequence[str], most: int) -> str:
    """The first ids, and a count of the rest."""
    named = ", ".join(shortened(one, LONGEST_ID) for one in ids[:most])
    return named + (f" and {len(ids) - most:,} more" if len(ids) > most else "")


def headline(audit: Results) -> str:
    if not audit.runs:
        return "Nothing was audited: no run was found" + (
            " (see the notes)." if audit.notes else "."
        )
    counts = Counter(run.status for run in audit.runs)
    tally = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
    lead = "Nothing was audited. " if audit.nothing_audited else ""
    return f"{lead}{plural(len(audit.runs), 'run')}: {tally}."


def ending(audit: Results) -> str:
    """The exit status, and the findings that give it."""
    findings = [*audit.findings, *(found for run in audit.runs for found in run.findings)]
    gate = "fail" if audit.exit_status == 1 else "undecided"
    rules = dict.fromkeys(f.rule for f in findings if f.gate == gate and f.accepted is None)
    if rules:
        outcome = "fails" if gate == "fail" else "is undecided"
        meaning = f"the audit {outcome} because of {listed(rules, 'and')}"
    else:
        meaning = "nothing was audited" if audit.nothing_audited else "the audit passes"
    accepted = sum(found.accepted is not None for found in findings)
    remark = f" The policy accepts {plural(accepted, 'finding')}." if accepted else ""
    return f"Exit status {audit.exit_status}: {meaning}.{remark}"


def amount(runs: Sequence[RunResult]) -> str:
    """How many runs these are, and what they cost."""
    known = [run.gpu_hours for run in runs if run.gpu_hours is not None]
    cost = f", {'at least ' * (len(known) < len(runs))}{hours(sum(known))} GPU-hours"
    return plural(len(runs), "run") + cost * bool(known)


def status(run: RunResult) -> str:
    if run.gate == run.status.gate:
        is_excused = run.gate == "pass" and any(found.accepted for found in run.findings)
        return f"{run.status}{' (policy breach accepted)' * is_excused}"
    return f"{run.status} ({'accepted' if run.gate == 'pass' else 'see the policy'})"


def objective(run: RunResult) -> str:
    return "unknown" if len(run.regimes) > _MOST_OBJECTIVES else listed(run.regimes)


def facts(run: RunResult) -> dict[str, str]:
    """What people know a run by, under FACT_COLUMNS. What is unknown is left out."""
    values = (
        run.name if run.name != run.id else None,
        run.slurm_job,
        ", ".join(run.ranks),
        " to ".join(dict.fromkeys(filter(None, [run.started, run.ended]))),
        run.commit and run.commit[:12],
        None if run.gpu_hours is None else hours(run.gpu_hours),
    )
    return {column: value for column, value in zip(FACT_COLUMNS, values, strict=True) if value}


def keywords(run: RunResult, action: str) -> str:
    """All that a search can find the run by."""
    names = [run.id, run.name, run.slurm_job, *run.ranks, run.commit, run.started, run.ended]
    verdict = [action, run.status, *run.regimes, *(found.rule for found in run.findings)]
    return " ".join(dict.fromkeys(filter(None, [*names, *verdict])))


def advice(found: Finding) -> str:
    """What to do about a finding, or why nothing need be done. Empty for a mere remark."""
    if found.accepted is not None:
        return f"Accepted: {found.accepted}"
    return "" if found.next_step == NOTHING_TO_DO else f"Next: {found.next_step}"


def in_full(found: Finding) -> str:
    return f"{found.message} {advice(found)}".rstrip()
