"""A run's evidence, laid out so that a reader can check the verdict."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from dcell_audit.any_model.console import OF_ANOTHER_RUN
from dcell_audit.any_model.fault import REGIMES as ANY_MODEL
from dcell_audit.core.evidence import Evidence, ValueTest
from dcell_audit.core.judgement import decisive
from dcell_audit.core.results import Comparison, RunResult
from dcell_audit.core.status import Status
from dcell_audit.core.weighing import Regimes, Verdict
from dcell_audit.core.words import listed
from dcell_audit.dcell.regimes import REGIMES as DCELL
from dcell_audit.engine.result import part_label
from dcell_audit.group_dro.rules import REGIMES as GROUP_DRO
from dcell_audit.reports import wording
from dcell_audit.reports.table import Table

_REGIMES = {"dcell": DCELL, "group_dro": GROUP_DRO, "other": ANY_MODEL}
_SOURCES = {
    "use_auxiliary_losses": "config switch",
    "scale": "size of the losses",
    "replay": "checkpoint replay",
    "gradients": "gradient test",
    "batches": "recorded batches",
}
_MOST_ALIKE = 2  # captures give a piece of evidence for each step, and most say the same
# The scale of distances runs from below float32's rounding to a sum over 10,000 heads.
_LOWEST_POWER, _HIGHEST_POWER = -8, 4
TICKS = {1e-6: "0.0001%", 1e-4: "0.01%", 1e-2: "1%", 1: "2x", 99: "100x"}
_BLIND = (
    "This test cannot tell a valid objective from a faulty one, so which of them comes closest "
    "means nothing."
)


@dataclass(frozen=True)
class Distance:
    regime: str
    value: float | None
    relative: float | None
    outcome: str
    stands: bool


@dataclass(frozen=True)
class Test:
    """One logged value, and how far each objective's recomputation lies from it."""

    caption: str
    tolerance: float | None
    distances: tuple[Distance, ...]
    note: str


def regimes_of(run: RunResult) -> Regimes:
    return _REGIMES[run.loss or "other"]


def shown_by(run: RunResult) -> str:
    """The sources that decided the status."""
    if run.status not in (Status.AFFECTED, Status.UNAFFECTED):
        return ""
    if not run.evidence:  # a report of version 1
        return "recomputation" if run.basis == "recomputed" else "the logs"
    sources = []
    for part in run.parts:
        if part.status == run.status:
            own = (one for one in run.evidence if one.part == part.number)
            own = (one for one in own if one.source != OF_ANOTHER_RUN)
            found = decisive(regimes_of(run), own, Verdict(part.status, part.regimes, (), ()))
            sources += [_source(one) for one in found]
    # The fault is in another loss than the auxiliary one, which is all that the regimes describe.
    if run.status == Status.AFFECTED and not regimes_of(run).all_faulty(run.regimes):
        return "recomputation" if run.basis == "recomputed" else "console"
    return listed(dict.fromkeys(sources), "and")


def _source(one: Evidence) -> str:
    return _SOURCES.get(one.source, one.source)


def _representatives(run: RunResult) -> Iterator[tuple[Evidence, int]]:
    """Each piece of evidence to show, and how many more like it are left out after it."""
    alike = defaultdict(list)
    for one in run.evidence:
        alike[one.part, one.source, one.allows].append(one)
    for own in alike.values():
        if len(own) > _MOST_ALIKE:
            yield own[0], len(own) - 1
        else:
            yield from ((one, 0) for one in own)


def evidence_table(run: RunResult) -> Table:
    rows = []
    for one, more in _representatives(run):
        strength = f"{one.strength}, but overruled" if one.overruled else str(one.strength)
        reason = one.reason + f" {more:,} more of this kind agree." * bool(more)
        part = str(one.part) * (len(run.parts) > 1)
        rows.append([part, _source(one), reason, _allowed(run, one), strength])
    is_silent = not any(one.source == "config" for one in run.evidence)
    if rows and run.loss == "dcell" and is_silent and run.declared is None:
        rows.insert(0, ["", "config", "No aux_reduction was found in a config.", "any", ""])
    columns = ["Part", "Source", "What it says", "Objectives it allows", "Strength"]
    return Table.of("The evidence", columns, rows)


def _allowed(run: RunResult, one: Evidence) -> str:
    excluded = [regime for regime in regimes_of(run).all if regime not in one.allows]
    if not excluded:
        return "any"
    if len(excluded) == 1 < len(one.allows):
        return f"any but {excluded[0]}"
    return ", ".join(one.allows) or "none"


def parts_table(run: RunResult) -> Table:
    rows = [
        [
            part_label(part),
            str(part.status),
            ", ".join(part.regimes),
            part.declared or "",
            "" if part.alpha is None else f"{part.alpha:g}",
            part.started or "",
            (part.commit or "")[:12],
        ]
        for part in (run.parts if len(run.parts) > 1 else ())
    ]
    columns = ["Part", "Status", "Objective", "Config declares", "Alpha", "Started", "Commit"]
    note = "A resumed or restarted run gets the worst status of its parts." * bool(rows)
    return Table.of("The parts of the run", columns, rows, note)


def tests(run: RunResult) -> Iterator[Test]:
    regimes, told = regimes_of(run), set()
    standing = {part.number: part.regimes for part in run.parts}
    for one, _ in _representatives(run):
        test = one.test or (_telling_statistic(run) if one.source == "batches" else None)
        if test is None or (one.part, one.allows) in told:
            continue
        told.add((one.part, one.allows))
        where = f"{'epoch' if run.loss == 'group_dro' else 'step'} {test.step:,}"
        part = f"Part {one.part}: " * (len(run.parts) > 1)
        caption = f"{part}{test.metric} at {where} was logged as {wording.number(test.logged, 7)}."
        own = standing.get(one.part, run.regimes)
        distances = tuple(_distance(one, test, regime, own) for regime in test.distances)
        is_blind = set(one.allows) & set(regimes.valid) and set(one.allows) & set(regimes.faulty)
        yield Test(caption, test.tolerance, distances, _BLIND if is_blind else "")


def _distance(one: Evidence, test: ValueTest, regime: str, standing: tuple[str, ...]) -> Distance:
    relative, stands = test.distances[regime], regime in one.allows and regime in standing
    if stands:
        fits = relative is not None and relative <= (test.tolerance or 0)
        outcome = "fits" if fits else "not ruled out"
    else:
        outcome = "other evidence rules it out" if regime in one.allows else "ruled out"
    return Distance(regime, test.recomputed.get(regime), relative, outcome, stands)


def _telling_statistic(run: RunResult) -> ValueTest | None:
    """Of Group DRO's many statistics, one that no regime gives, or else the most changed one."""

    def misses(row: Comparison) -> list[float]:
        logged, values = row.logged or 0, row.recomputed.values()
        return [abs((value or 0) - logged) / (row.tolerance or math.inf) for value in values]

    rows = [row for row in run.comparisons if row.logged and max(misses(row)) > 1]
    if not rows:
        return None
    row = max(rows, key=lambda own: (min(misses(own)) > 1, max(misses(own))))
    logged = abs(row.logged or 1)
    distances = {
        regime: abs(value - (row.logged or 0)) / min(abs(value), logged) if value else None
        for regime, value in row.recomputed.items()
    }
    tolerance = (row.tolerance or 0) / logged
    return ValueTest(row.metric, row.step or 0, row.logged, row.recomputed, distances, tolerance)


def position(relative: float | None) -> float:
    """Where a distance lies on the logarithmic scale, from 0 to 100."""
    if relative is None:
        return 100
    power = math.log10(max(relative, 10**_LOWEST_POWER))
    return round(min(100, 100 * (power - _LOWEST_POWER) / (_HIGHEST_POWER - _LOWEST_POWER)), 1)


def test_table(test: Test) -> Table:
    rows = (
        [one.regime, wording.number(one.value, 7), wording.distance(one.relative), one.outcome]
        for one in test.distances
    )
    title = f"{test.caption} Tolerance: {wording.distance(test.tolerance)}."
    return Table.of(title, ["Objective", "Recomputed", "Distance", "Result"], rows, test.note)
