"""Which numbers of an affected run stand, and what the wrong ones should have been."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dcell_audit.any_model.rules import BROADCAST_LOSS
from dcell_audit.core.results import Comparison, RunResult, Validation
from dcell_audit.core.status import Status
from dcell_audit.core.words import percent
from dcell_audit.dcell.regimes import PAIRED
from dcell_audit.dcell.rules import PRIMARY_BROADCAST, PRIMARY_NOT_MSE
from dcell_audit.reports.table import Table
from dcell_audit.reports.wording import number

_MAIN_LOSS_IN_DOUBT = {BROADCAST_LOSS.name, PRIMARY_BROADCAST.name, PRIMARY_NOT_MSE.name}
_VISIBLE_ERROR = 1e-3  # a replay's error shows in the four digits that the table gives
_SLIGHT = 0.1  # a share of the gap that could be mistaken for a harmless one

_SCORES_STAND = (
    "The logged MSE and Pearson are true for the model that was trained, but they are no measure "
    "of DCell under the paper's objective."
)
_WHICH_EPOCH = (
    "Cite the best epoch, the one with the lowest val MSE: torchcell saves its best checkpoint by "
    "that, and val/loss includes the faulty term."
)
_SCORES_IN_DOUBT = (
    "Cite none of the logged losses. The faulty loss may be the main one, which then taught the "
    "model to predict the mean of each batch. A score such as MSE or Pearson describes that model "
    "only if it was computed apart from the loss, from tensors of one shape."
)
_LEAK_STANDS = "The model, its gradients, all accuracies and the validation losses stand."
_LEAK_ALONE = "The leak itself changes only logged training losses, but see the other findings."


def leak_is_the_only_doubt(run: RunResult) -> bool:
    """False if the run also diverged or contradicts itself."""
    doubts = (f for f in run.findings if f.rule == "diverged" or f.status == Status.MISMATCH)
    return next(doubts, None) is None


def only_leaked(run: RunResult) -> bool:
    """Group DRO's leak is the one fault that leaves the model sound."""
    return run.loss == "group_dro" and not _main_loss_in_doubt(run)


def _main_loss_in_doubt(run: RunResult) -> bool:
    return run.loss == "other" or any(found.rule in _MAIN_LOSS_IN_DOUBT for found in run.findings)


def tables(runs: Sequence[RunResult], *, named: bool = True) -> list[Table]:
    """All that there is to say of these runs' numbers. `named` gives each row its run's id."""
    affected = [run for run in runs if run.status == Status.AFFECTED]
    doubted = [run for run in affected if _main_loss_in_doubt(run)]
    dcell = [run for run in affected if run.loss == "dcell" and not _main_loss_in_doubt(run)]
    leaked = [run for run in affected if only_leaked(run)]
    is_mixed = bool(doubted and dcell)
    found = [
        dcell and _scores(dcell, named, "Which numbers stand", _SCORES_STAND, cite=True),
        dcell and _valid_losses(dcell, named),
        doubted and _scores(doubted, named, _doubted_title(is_mixed), _SCORES_IN_DOUBT),
        leaked and _corrected(leaked, named),
    ]
    return [table for table in found if table]


def _doubted_title(is_mixed: bool) -> str:
    others = " (runs whose main loss may be the faulty one)" * is_mixed
    return f"Which numbers are in doubt{others}"


def _scores(
    runs: list[RunResult], named: bool, title: str, note: str, *, cite: bool = False
) -> Table:
    rows = []
    for run in runs:
        for index, (one, why) in enumerate(_validations(run).items()):
            values = ["" if v is None else number(v) for v in (one.mse, one.pearson, one.loss)]
            rows.append([run.id * (named and not index), _when(run, one), *values, ", ".join(why)])
    if cite:
        note += f" {_WHICH_EPOCH}" if rows else " This report has no validation MSE to quote."
    if any(run.scores and run.scores.mse_metric != "val/mse" for run in runs):
        note += " Where no plain MSE was logged, the transformed one or the primary loss is shown."
    columns = ["Run", "Epoch", "val MSE", "val Pearson", "val/loss", "Why this epoch"]
    return Table.of(title, columns, rows, note)


def _validations(run: RunResult) -> dict[Validation, list[str]]:
    found: dict[Validation, list[str]] = {}
    if scores := run.scores:
        for one, why in [
            (scores.best, "best"),
            (scores.last, "last"),
            (scores.best_by_pearson, "highest Pearson"),
            (scores.best_by_loss, "lowest val/loss"),
        ]:
            if one and (why in ("best", "last") or one != scores.best):
                found.setdefault(one, []).append(why)
    return found


def _when(run: RunResult, one: Validation) -> str:
    when = f"step {one.step:,}" if one.epoch is None else str(one.epoch)
    part = next((part for part in run.parts if part.number == one.part), None)
    return f"{when} (part {part.number}, {part.status})" if part else when


def _valid_losses(runs: list[RunResult], named: bool) -> Table | None:
    rows, notes = [], ["These are the same weights under another loss, not a retrained model."]
    for run in runs:
        exact, guess = _last_recomputed(run), run.estimate
        if exact:
            values = [number(exact.recomputed.get(regime)) for regime in PAIRED]
            step, how = f"{exact.step or 0:,}", f"recomputed{_replay_error(run, exact)}"
            rows.append([run.id * named, exact.metric, step, number(exact.logged), *values, how])
        if guess and not (exact and (exact.metric, exact.step) == (guess.metric, guess.step)):
            known = guess.estimated
            values = [f"about {number(known[r], 3)}" if r in known else "n/a" for r in PAIRED]
            step, logged = f"{guess.step:,}", number(guess.logged)
            rows.append([run.id * named, guess.metric, step, logged, *values, "estimate"])
            notes.append(f"An estimate comes from the logs alone. {guess.assumption}")
    columns = ["Run", "Metric", "Step", "Logged", "Under sum", "Under mean", "How"]
    note = " ".join(dict.fromkeys(notes))
    return Table.of("What the loss would have read", columns, rows, note) if rows else None


def _last_recomputed(run: RunResult) -> Comparison | None:
    """A step of a part that is not affected would seem to contradict the verdict."""
    sound = {part.number for part in run.parts if part.status != Status.AFFECTED}
    elsewhere = {(e.file, e.test.step) for e in run.evidence if e.test and e.part in sound}
    rows = [row for row in run.comparisons if (row.source, row.step) not in elsewhere]
    rows = [row for row in rows if row.metric.endswith("/loss")]
    return max(rows, key=lambda row: (row.metric == "val/loss", row.step or 0), default=None)


def _replay_error(run: RunResult, row: Comparison) -> str:
    own = [value for regime, value in row.recomputed.items() if value and regime in run.regimes]
    error = min((abs(value / row.logged - 1) for value in own if row.logged), default=0)
    return (
        f" (its own objective replays {percent(error)} from the log)"
        if error > _VISIBLE_ERROR
        else ""
    )


def corrections(run: RunResult) -> Iterator[Comparison]:
    """The Group-DRO statistics that the leak changed."""
    if "leaked" in run.regimes and run.status == Status.AFFECTED:
        yield from (row for row in run.comparisons if len(set(row.recomputed.values())) > 1)


def _corrected(runs: list[RunResult], named: bool) -> Table:
    epochs: dict[tuple[str, int | None, int], dict[str, str]] = {}
    for run in runs:
        attempts: Counter[tuple[str, int | None]] = Counter()  # a restart repeats epochs
        for row in corrections(run):
            attempts[row.metric, row.epoch] += 1
            cells = epochs.setdefault((run.id, row.epoch, attempts[row.metric, row.epoch]), {})
            cells[row.metric] = f"{number(row.recomputed['documented'])} ({number(row.logged)})"
    metrics = list(dict.fromkeys(metric for cells in epochs.values() for metric in cells))
    rows = [
        [run_id * (named and len(runs) > 1), str(epoch), *(cells.get(m, "") for m in metrics)]
        for (run_id, epoch, _), cells in epochs.items()
    ]
    note = _LEAK_STANDS if all(map(leak_is_the_only_doubt, runs)) else _LEAK_ALONE
    if rows:
        note += " Each cell has the corrected value, and the logged one in brackets."
    if {run.id for run in runs} - {run_id for run_id, _, _ in epochs}:
        note += (
            " Where the batches were not recorded, subtract adj / sqrt(group size) from each "
            "group's logged training loss."
        )
    names = [m.removeprefix("train_avg_").replace("loss_group:", "group ") for m in metrics]
    names = [name.removesuffix("_loss").replace("_", " ") for name in names]
    return Table.of("Corrected training losses", ["Run", "Epoch", *names], rows, note)


def gap_tables(run: RunResult) -> Iterator[Table]:
    """Where the difference between legacy and the paper's loss comes from."""
    if not (gap := run.gap):
        return
    causes = [
        ("A mean over the heads in place of their sum", gap.reduction),
        ("The broadcast", gap.broadcast),
        ("The root counted as an auxiliary head", gap.root),
        ("In all: legacy minus sum", gap.total),
    ]
    is_slight = abs(gap.broadcast) < _SLIGHT * abs(gap.total)
    yield Table.of(
        f"Why legacy differs from sum ({gap.metric}, step {gap.step or 0:,})",
        ["Cause", "Change in the loss"],
        ([cause, f"{change:+.4g}"] for cause, change in causes),
        "The broadcast hardly moves the value of the loss. Its harm is in the gradient, which "
        "tells the heads nothing about single samples." * is_slight,
    )
    yield Table.of(
        "GO terms whose loss the broadcast changed most",
        ["Term", "True MSE", "As broadcast", "Change"],
        (
            [t.term, number(t.mse), number(t.broadcast_mse), f"{t.broadcast_mse - t.mse:+.3g}"]
            for t in gap.terms
        ),
    )
