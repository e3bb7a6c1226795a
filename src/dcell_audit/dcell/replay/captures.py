"""Recompute the DCell steps that a recorder captured."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dcell_audit.capture.files import DCellStep, read_step
from dcell_audit.core.errors import InputError, reading
from dcell_audit.dcell.replay.recomputed import Losses, Recomputed
from dcell_audit.losses.regimes import HeadErrors, head_errors
from dcell_audit.runs.model import Problem, Run

_NARROW_FORMATS = {"bfloat16": 2.0**-7, "float16": 2.0**-10}

Ranks = dict[int, tuple[Path, DCellStep, HeadErrors]]


@dataclass
class Captured:
    steps: list[Recomputed] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)


def recompute_captures(run: Run) -> Captured:
    result = Captured()
    for folder in run.captures:
        by_step: dict[tuple[str, int], Ranks] = defaultdict(dict)
        for path in sorted(folder.glob("*.parquet")):
            try:
                with reading(path):
                    step = read_step(path)
                    errors = head_errors(step.heads, step.target, root=0)
            except InputError as error:
                result.problems.append(Problem.of("capture-unreadable", error))
                continue
            by_step[step.stage, step.step][step.rank] = (
                path,
                replace(step, heads=np.empty(0)),
                errors,
            )
            result.files.append(path)
        for ranks in by_step.values():
            found = _recompute(run, ranks)
            if isinstance(found, Problem):
                result.problems.append(found)
            else:
                result.steps.append(found)
    return result


def _recompute(run: Run, ranks: Ranks) -> Recomputed | Problem:
    path, step, first = ranks[min(ranks)]
    if sorted(ranks) != list(range(step.world_size)):
        cause = f"step {step.step} has {len(ranks)} of its {step.world_size} ranks"
        return Problem("capture-incomplete", path, cause)
    if any(other.names != step.names for _, other, _ in ranks.values()):
        return Problem("capture-unreadable", path, "the ranks of its step have different heads")
    if not run.history.at(f"{step.stage}/loss", step.step):
        return Problem("capture-incomplete", path, f"the logs hold no loss for step {step.step}")

    # A logged step is the plain mean over the ranks or, without sync_dist, rank 0's own value.
    each = [errors for _, _, errors in ranks.values()]
    mse = np.stack([errors.mse for errors in each]).mean(0)
    covariance = np.stack([errors.covariance for errors in each]).mean(0)
    logged = run.history.at(f"{step.stage}/primary_loss", step.step)
    errors = min(
        (HeadErrors(mse, covariance, 0), first),
        key=lambda view: min((abs(float(view.primary) - value) for value, _ in logged), default=0),
    )
    return Recomputed(
        path,
        step.stage,
        step.step,
        Losses.of(errors, step.names),
        step.epoch,
        resolution=_NARROW_FORMATS.get(step.loss_dtype, 0),
    )
