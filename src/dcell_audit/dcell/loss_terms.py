"""A DCell stage's logged loss in its parts, filled in where an export dropped some."""

from typing import NamedTuple

from dcell_audit.runs.history import Series
from dcell_audit.runs.model import Run

_FLOAT32_ERROR = 1e-6


class Parts(NamedTuple):
    primary: Series
    auxiliary: Series  # before alpha


def logged_parts(run: Run, stage: str, alpha: float | None) -> Parts | None:
    history, primary = run.history, run.primary_metric(stage)
    if primary is None:
        return None
    if f"{stage}/auxiliary_loss" in history:
        return Parts(*history.aligned(primary, f"{stage}/auxiliary_loss"))
    if not alpha or f"{stage}/loss" not in history:
        return None
    base, loss = history.aligned(primary, f"{stage}/loss")
    slack = loss.slack + base.slack + _FLOAT32_ERROR * abs(loss.value)
    return Parts(base, Series(base.step, (loss.value - base.value) / alpha, slack / abs(alpha)))
