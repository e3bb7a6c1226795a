"""What a Group-DRO run's config and logged statistics say about the leak."""

import math
from collections.abc import Iterator

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.group_dro.case import Case
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.group_dro.identities import group_fractions, per_group, table
from dcell_audit.group_dro.rules import REGIMES

# An honest run's gap to its moving average changes sign and size from epoch to epoch. With these
# three limits none of 36 honest runs looked like a leak; docs/evidence.md has the trial.
_FEWEST_EPOCHS, _STEADY, _MOSTLY = 8, 0.2, 0.95


def from_config(case: Case) -> Iterator[Evidence]:
    # A restart overwrites config.yaml, so it says nothing of earlier parts.
    if case.epochs and not case.leaky and case.part.owns_config:
        reason = "No epoch had every adjustment positive with btl off, so nothing could leak."
        yield case.evidence("config", Strength.INFERRED, REGIMES.valid, reason)


def from_moving_averages(case: Case) -> Iterator[Evidence]:
    """The leak raises the logged losses, but not their moving averages."""
    history, adjustments = case.history, case.adjustments
    epochs, values = table(
        history, *per_group("train", "avg_loss"), *per_group("train", "exp_avg_loss")
    )
    rows = np.isin(epochs, [epoch for epoch in case.leaky if epoch in adjustments])
    if not rows.any():
        return
    gaps = values[rows, : len(GROUPS)] - values[rows, len(GROUPS) :]
    shown = ", ".join(f"{gap:.3g}" for gap in np.median(gaps, axis=0))
    reason = f"The four groups' logged training losses lie {shown} above their moving averages."
    adj = np.array([adjustments[epoch] for epoch in epochs[rows].tolist()])
    if _shows_leak(gaps, adj, group_fractions(history, "train")):
        reason += " Epoch after epoch, that is in proportion to adj / sqrt(group size): the leak."
        yield case.evidence("logged values", Strength.OBSERVED, REGIMES.faulty, reason)
    else:
        reason += " That gap is too noisy to decide."
        yield case.evidence("logged values", Strength.OBSERVED, REGIMES.all, reason)


def _shows_leak(gaps: Array, adj: Array, fractions: Array | None) -> bool:
    """Whether every group's gap is the same multiple of adj / sqrt(fraction), and steadily so."""
    if fractions is None or fractions.min() <= 0 or len(gaps) < _FEWEST_EPOCHS:
        return False
    multiples = (gaps * np.sqrt(fractions) / adj)[len(gaps) // 4 :]  # past the steep start
    by_group, (early, late) = multiples.mean(0), (h.mean() for h in np.array_split(multiples, 2))
    common = by_group.mean()
    error = multiples.std(0, ddof=1) / math.sqrt(len(multiples))
    steady = max(abs(by_group - common).max(), abs(early - late), error.max()) < _STEADY * common
    return bool(steady and (multiples > 0).mean() > _MOSTLY)
