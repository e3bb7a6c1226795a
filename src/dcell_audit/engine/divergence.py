"""Losses that became NaN or infinite."""

import numpy as np

from dcell_audit.core.results import Finding
from dcell_audit.engine.rules import DIVERGED, NON_FINITE_STEPS
from dcell_audit.runs.model import Run

# A lucky step or two after a long stretch of NaN is no recovery.
_STEPS_TO_RECOVER = 10


def divergence(run: Run) -> list[Finding]:
    losses = {name: series for name, series in run.history.series.items() if "loss" in name}
    bad = {name: series.step[~np.isfinite(series.value)] for name, series in losses.items()}
    bad = {name: steps for name, steps in bad.items() if len(steps)}
    if not bad:
        return []
    lasting = [name for name in bad if not _recovered(run, name)]
    name = min(lasting or bad, key=lambda name: (bad[name][0], len(name)))
    step, count = int(bad[name][0]), len(bad[name])
    message = (
        f"{name} is NaN or infinite on {count:,} of {len(losses[name].step):,} steps, first at "
        f"step {step}, and the run {'did not recover' if lasting else 'recovered'}."
    )
    return [(DIVERGED if lasting else NON_FINITE_STEPS).finding(message, step=step, count=count)]


def _recovered(run: Run, metric: str) -> bool:
    """The last part that logged it counts: going back to an earlier checkpoint is a recovery."""
    series = next(p.history.series[metric] for p in reversed(run.parts) if metric in p.history)
    bad = np.flatnonzero(~np.isfinite(series.value))
    return not len(bad) or len(series.value) - 1 - int(bad[-1]) >= min(len(bad), _STEPS_TO_RECOVER)
