"""Tell a sum over the heads from a mean by the size of the auxiliary loss, where T allows."""

from dataclasses import dataclass

import numpy as np

from dcell_audit.dcell.loss_terms import logged_parts
from dcell_audit.dcell.replay.recomputed import REGIMES
from dcell_audit.runs.model import Run

# How many times better or worse than the root the average head can plausibly be. Real runs reach
# 45 either way.
_HEAD_TO_ROOT = 300
_FEWEST_TERMS = 100


@dataclass(frozen=True)
class Scale:
    regimes: tuple[str, ...] = REGIMES  # those that the size allows
    ratio: float | None = None  # the auxiliary loss over the primary loss, as a median


def check_scale(run: Run, alpha: float | None) -> Scale:
    too_small, too_large, ratios = [], [], []
    heads = (run.terms or 0) - 1
    for stage in ("train", "val", "train_epoch"):
        if parts := logged_parts(run, stage, alpha):
            primary, auxiliary = parts
            rows = np.isfinite(primary.value + auxiliary.value) & (primary.value > primary.slack)
            if not rows.any():
                continue
            root, value, slack = primary.value[rows], auxiliary.value[rows], auxiliary.slack[rows]
            ratios.append(float(np.median(value / root)))
            # Against the root at its best: it starts far off, and can diverge alone.
            too_small.append(
                np.median(value + slack) * _HEAD_TO_ROOT < heads * np.quantile(root, 0.1)
            )
            # And at its worst, as it can overfit alone.
            lowest = value - slack
            too_large.append(
                np.median(lowest / root) > _HEAD_TO_ROOT
                and np.median(lowest) > np.quantile(root, 0.99)
            )
    if not ratios:
        return Scale()
    if heads >= _FEWEST_TERMS and any(too_small) and not any(too_large):
        return Scale(("mean", "legacy"), ratios[0])
    if (heads >= _FEWEST_TERMS or run.terms is None) and all(too_large):
        return Scale(("sum",), ratios[0])
    return Scale(ratio=ratios[0])
