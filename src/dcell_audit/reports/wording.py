"""The sentences that several reports share."""

from collections import Counter
from collections.abc import Iterator

from dcell_audit.core.results import Comparison, Finding, Results, RunResult
from dcell_audit.core.status import Status
from dcell_audit.reports.safe_text import shortened

STILL_STANDS = {
    "dcell": "Logged MSE and Pearson are true for the model that was trained.",
    "other": "Metrics that were computed apart from the loss are true for the model that came out.",
    "group_dro": "The model, its gradients and all accuracies are untouched by the leak.",
}
_NAMED = 5
RUN_COLUMNS = ("Run", "Status", "Basis", "Regimes", "Alpha", "GPU-hours")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.6g}"


def hours(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def headline(audit: Results) -> str:
    if not audit.runs:
        return "Nothing was audited: no run was found."
    counts = Counter(run.status for run in audit.runs)
    tally = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
    lead = "Nothing was audited. " if audit.nothing_audited else ""
    return f"{lead}{plural(len(audit.runs), 'run')}: {tally}."


def overview(audit: Results) -> Iterator[str]:
    """How sure the verdicts of "affected" are, what those runs cost, and what was accepted."""
    yield from (found.message for found in audit.findings)
    affected = [run for run in audit.runs if run.status == Status.AFFECTED]
    for basis, how in [("recomputed", "proven by recomputation"), ("logs", "inferred from logs")]:
        if ids := [shortened(run.id, 100) for run in affected if run.basis == basis]:
            more = f" and {len(ids) - _NAMED:,} more" if len(ids) > _NAMED else ""
            yield f"Affected, as {how}: {', '.join(ids[:_NAMED])}{more}."
    if known := [run.gpu_hours for run in affected if run.gpu_hours is not None]:
        share = "" if len(known) == len(affected) else f" (known for {len(known):,} of them)"
        yield f"Affected runs took {hours(sum(known))} GPU-hours{share}."
    if accepted := sum(f.accepted is not None for run in audit.runs for f in run.findings):
        yield f"The policy accepts {plural(accepted, 'finding')}."


def run_cells(run: RunResult) -> tuple[str, ...]:
    """The cells under RUN_COLUMNS."""
    status = str(run.status)
    if run.gate != run.status.gate:
        status += " (accepted)" if run.gate == "pass" else f" (gate: {run.gate})"
    audited = run.status not in (Status.SKIPPED, Status.UNREADABLE)
    return (
        run.id,
        status,
        run.basis if audited else "",
        ", ".join(run.regimes),
        "" if run.alpha is None else f"{run.alpha:g}",
        "" if run.gpu_hours is None else hours(run.gpu_hours),
    )


def advice(found: Finding) -> str:
    return f"Next: {found.next_step}" if found.accepted is None else f"Accepted: {found.accepted}"


def consequences(run: RunResult) -> Iterator[str]:
    """What the fault did to the run's numbers."""
    if gap := run.gap:
        yield (
            f"Recomputed at step {gap.step}, {gap.metric} under legacy minus under sum is "
            f"{gap.total:.4g}: reduction {gap.reduction:.4g}, broadcast {gap.broadcast:.4g}, "
            f"root {gap.root:.4g}."
        )
    if estimate := run.estimate:
        values = " and ".join(f"{v:.4g} under {regime}" for regime, v in estimate.estimated.items())
        yield (
            f"Estimate: {estimate.metric} read {estimate.logged:.4g} at step {estimate.step} and "
            f"would have read about {values}. Assumption: {estimate.assumption}"
        )
    if (best := run.best_epoch) and run.status == Status.AFFECTED:
        if best.by_loss == best.by_mse:
            yield f"val/loss and val MSE agree on the best epoch, {best.by_loss}."
        else:
            yield f"The best epoch is {best.by_loss} by val/loss but {best.by_mse} by val MSE."
    if run.samples:
        yield f"Replayed on {run.samples}."


def needs_details(run: RunResult) -> bool:
    """Whether a short report should say more of the run than its row."""
    routine = run.status in (Status.UNAFFECTED, Status.SKIPPED)
    return not routine or len(run.findings) > 1


def key_comparisons(run: RunResult) -> list[Comparison]:
    """Those of the loss itself, without its parts and the other statistics."""
    return [
        row for row in run.comparisons if row.metric.endswith(("/loss", "train_avg_actual_loss"))
    ]


def comparison_columns(run: RunResult) -> list[str]:
    regimes = run.comparisons[0].recomputed if run.comparisons else ()
    return ["Metric", "Epoch", "Step", "Logged", *regimes]


def comparison_cells(row: Comparison) -> list[str]:
    places = ["" if place is None else str(place) for place in (row.epoch, row.step)]
    return [row.metric, *places, *map(number, [row.logged, *row.recomputed.values()])]
