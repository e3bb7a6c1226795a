"""Evaluate a checkpoint on samples under all regimes at once."""

from dataclasses import dataclass

import numpy as np

from dcell_audit.dcell.replay.batching import EpochTargets
from dcell_audit.dcell.replay.checkpoint import Weights
from dcell_audit.dcell.replay.device import open_device
from dcell_audit.dcell.replay.forward import Network
from dcell_audit.dcell.replay.hierarchy import Hierarchy
from dcell_audit.dcell.replay.plan import Plan
from dcell_audit.losses.regimes import HeadErrors


@dataclass(frozen=True)
class Evaluation:
    errors: HeadErrors
    primary_spread: float  # relative, over the probes
    auxiliary_spread: float
    legacy_range: tuple[float, float]


def evaluate(
    hierarchy: Hierarchy,
    weights: list[Weights],
    plan: Plan,
    targets: EpochTargets,
    precision: str,
    device: str,
) -> Evaluation:
    sums = Network(hierarchy, weights, precision, open_device(device)).evaluate(plan)
    departure, with_target, within_batch = sums.linear.T
    offset = sums.wild - targets.mean
    mse = offset**2 + targets.variance + 2 * offset * departure + sums.square - 2 * with_target
    # Most heads keep their wild-type value, so its error is shared by all samples and dominates.
    shifts = (sums.probes - targets.mean) ** 2 - offset[:, None] ** 2
    # No batching takes a covariance past the product of the two standard deviations.
    reach = 2 * np.sqrt((sums.square - departure**2).clip(0) * targets.variance).mean()
    return Evaluation(
        HeadErrors(mse, within_batch, hierarchy.root),
        float(np.sqrt(np.mean(shifts[hierarchy.root] ** 2)) / mse[hierarchy.root]),
        float(np.sqrt(np.mean(shifts.mean(0) ** 2)) / mse.mean()),
        (float(mse.mean() - reach), float(mse.mean() + reach)),
    )
