"""Find the logged validations that a checkpoint's weights may have seen."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dcell_audit.dcell.log import Log
from dcell_audit.dcell.replay.progress import Progress
from dcell_audit.runs.metrics import TRAINER_STEP


class LoggedValidation(NamedTuple):
    part: int
    log: Log
    stage: str
    step: int

    def values(self) -> list[float]:
        """The primary loss and the MSE, which are the same unless the loss is at fault."""
        metrics = {self.log.primary_metric(self.stage), self.log.mse_metric(self.stage)}
        return [
            v for metric in filter(None, metrics) for v, _ in self.log.history.at(metric, self.step)
        ]


def validations(logs: Mapping[int, Log], progress: Progress) -> list[LoggedValidation]:
    """A restart repeats steps, so there may be one in each part."""
    return [
        LoggedValidation(part, log, stage, step)
        for part, log in logs.items()
        for stage in log.validation_stages
        for step in dict.fromkeys(_steps(log, stage, progress))
    ]


def is_logged(logs: Mapping[int, Log], progress: Progress) -> bool:
    """Whether some part's log reaches the step at which a checkpoint was saved."""
    for log in logs.values():
        (steps, _, _), span = log.history.aligned("train/loss")[0], log.history.span
        interval = int(np.diff(steps).max()) if len(steps) > 1 else 0
        is_comparable = span and log.history.axis == TRAINER_STEP and progress.step is not None
        if (
            span
            and is_comparable
            and span[0] - interval <= (progress.step or 0) <= span[1] + interval
        ):
            return True
    return False


def _steps(log: Log, stage: str, progress: Progress) -> Iterator[int]:
    history = log.history
    steps = history.aligned(log.primary_metric(stage) or "")[0].step.tolist()
    counts_steps = history.axis == TRAINER_STEP and not history.validates_by_epoch
    if counts_steps and progress.step is not None:
        if progress.step in steps:
            yield progress.step
    else:
        yield from [step for step in steps if history.epoch_at(step) == progress.epoch][-1:]
    if len(steps) == 1 and steps[0] == 0 and not history.trains:
        yield 0  # Lightning logs a run that only validates at step 0
