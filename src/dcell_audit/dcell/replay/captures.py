"""Recompute the DCell steps that a recorder captured."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dcell_audit.capture.files import DCellStep, read_step
from dcell_audit.core.errors import InputError, reading
from dcell_audit.core.rules import CAPTURE_INCOMPLETE, CAPTURE_UNREADABLE, Problem
from dcell_audit.dcell.fit import miss
from dcell_audit.dcell.log import Log
from dcell_audit.dcell.replay.recomputed import Losses, Objection, Recomputed
from dcell_audit.losses.regimes import HeadErrors, head_errors

_NARROW_FORMATS = {"bfloat16": 2.0**-7, "float16": 2.0**-10}  # their relative rounding

Ranks = dict[int, tuple[Path, DCellStep, HeadErrors]]


@dataclass
class Captured:
    steps: list[Recomputed] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    objections: list[Objection] = field(default_factory=list)


def recompute_captures(folders: Iterable[Path], logs: Mapping[int, Log]) -> Captured:
    result = Captured()
    for folder in folders:
        by_step: dict[tuple[int, str, int], Ranks] = defaultdict(dict)
        for path in sorted(folder.glob("*.parquet")):
            try:
                with reading(path):
                    step = read_step(path)
                    errors = head_errors(step.heads, step.target, root=0)
            except InputError as error:
                result.problems.append(Problem.of(CAPTURE_UNREADABLE, error))
                continue
            facts = replace(step, heads=np.empty(0))
            by_step[step.attempt, step.stage, step.step][step.rank] = path, facts, errors
            result.files.append(path)
            if step.wrong_objective:
                part = _part_of(step, logs)
                found = str(step.wrong_objective), bool(step.broadcast)
                result.objections.append(Objection(path, part, step.step, *found))
        for ranks in by_step.values():
            point = _recompute(logs, ranks)
            if not isinstance(point, Problem):
                result.steps.append(point)
            elif not any(step.wrong_objective for _, step, _ in ranks.values()):
                result.problems.append(point)
    return result


def _part_of(step: DCellStep, logs: Mapping[int, Log]) -> int:
    """For a step that may be in no log. Each part began a new attempt."""
    return list(logs)[min(step.attempt, len(logs) - 1)]


def _recompute(logs: Mapping[int, Log], ranks: Ranks) -> Recomputed | Problem:
    path, step, first = ranks[min(ranks)]
    if sorted(ranks) != list(range(step.world_size)):
        cause = f"step {step.step} has {len(ranks)} of its {step.world_size} ranks"
        return Problem(CAPTURE_INCOMPLETE, path, cause)
    if any(other.names != step.names for _, other, _ in ranks.values()):
        return Problem(CAPTURE_UNREADABLE, path, "the ranks of its step have different heads")
    parts = [n for n, log in logs.items() if log.history.at(f"{step.stage}/loss", step.step)]
    if not parts:
        return Problem(CAPTURE_INCOMPLETE, path, f"the logs hold no loss for step {step.step}")

    # A logged step is the plain mean over the ranks or, without sync_dist, rank 0's own value.
    each = [errors for _, _, errors in ranks.values()]
    mse = np.stack([errors.mse for errors in each]).mean(0)
    covariance = np.stack([errors.covariance for errors in each]).mean(0)

    def distance(choice: tuple[int, HeadErrors]) -> float:
        part, view = choice
        logged = logs[part].history.at(f"{step.stage}/primary_loss", step.step)
        primaries = float(view.primary), float(view.grid[0])
        return min((miss(own, value) for own in primaries for value, _ in logged), default=math.inf)

    # A restart with the same seed begins with the same primary loss. Its attempt tells it apart.
    parts.sort(key=lambda part: abs(list(logs).index(part) - step.attempt))
    views = HeadErrors(mse, covariance, 0), first
    part, errors = min(((part, view) for part in parts for view in views), key=distance)
    return Recomputed(
        path,
        part,
        step.stage,
        step.step,
        Losses.of(errors, step.names),
        step.epoch,
        resolution=_NARROW_FORMATS.get(step.loss_dtype, 0),
    )
