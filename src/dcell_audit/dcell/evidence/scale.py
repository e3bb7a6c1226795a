"""Tell a sum over the heads from a mean by the size of the auxiliary loss."""

import numpy as np

from dcell_audit.core.evidence import Strength
from dcell_audit.dcell.case import Case, Testimony
from dcell_audit.dcell.regimes import BY_REDUCTION, ROOT_ONLY

# How many times better or worse than the root the average head can plausibly be. Real runs reach
# 45 either way.
_HEAD_TO_ROOT = 300
_FEWEST_HEADS = 100  # with fewer, a sum and a mean differ by less than heads and root can


def testify(case: Case) -> Testimony:
    if not case.identity.has_auxiliary:
        return
    too_small, too_large, ratios = [], [], []
    terms = case.log.settings.terms
    heads = (terms or 0) - 1
    for stage in ("train", "val", "train_epoch"):
        if logged := case.log.terms_of(stage, case.identity.alpha):
            primary, auxiliary = logged
            rows = np.isfinite(primary.value + auxiliary.value) & (primary.value > primary.slack)
            if not rows.any():
                continue
            root, value, slack = primary.value[rows], auxiliary.value[rows], auxiliary.slack[rows]
            ratios.append(float(np.median(value / root)))
            # Against the root at its best: it starts far off, and can diverge alone.
            best, worst = np.quantile(root, [0.1, 0.99])
            too_small.append(np.median(value + slack) * _HEAD_TO_ROOT < heads * best)
            # And at its worst, as it can overfit alone.
            lowest = value - slack
            too_large.append(
                ratios[-1] > _HEAD_TO_ROOT
                and np.median(lowest / root) > _HEAD_TO_ROOT
                and np.median(lowest) > worst
            )
    if not ratios:
        return
    size = f"The auxiliary loss is typically {ratios[0]:.3g} times the primary loss"
    if heads >= _FEWEST_HEADS and any(too_small) and not any(too_large):
        reason = f"{size}: too small for a sum over {heads:,} heads."
        yield case.evidence("scale", Strength.OBSERVED, [*BY_REDUCTION["mean"], ROOT_ONLY], reason)
    elif (heads >= _FEWEST_HEADS or terms is None) and all(too_large):
        reason = f"{size}: too large for a mean over the heads."
        yield case.evidence("scale", Strength.OBSERVED, [*BY_REDUCTION["sum"], ROOT_ONLY], reason)
