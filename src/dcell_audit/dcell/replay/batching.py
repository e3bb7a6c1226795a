"""How a validation epoch shares its samples among ranks and batches."""

from dataclasses import dataclass

import numpy as np

from dcell_audit.core.arrays import Array

_MOST_RANKS = 1024


@dataclass(frozen=True)
class Batching:
    batch_size: int
    ranks: int

    def batches_per_rank(self, samples: int) -> int:
        return -(-samples // (self.ranks * self.batch_size))


@dataclass(frozen=True)
class EpochTargets:
    """The targets as an epoch's batch-size-weighted mean sees them."""

    mean: float
    variance: float
    # [samples, 3]: each sample's share of the epoch; that share times its target's distance from
    # the epoch's mean; and times its distance from its batch's mean.
    weights: Array


def epoch_targets(target: Array, batching: Batching) -> EpochTargets:
    """Samples are unshuffled and padded with the first ones; rank k takes k, k + W, and so on."""
    count, ranks = len(target), batching.ranks
    position = np.arange(-(-count // ranks) * ranks)
    sample, batch = position % count, position // (ranks * batching.batch_size) * ranks
    batch += position % ranks
    y = target[sample].astype(np.float64)
    batch_mean = np.bincount(batch, y) / np.bincount(batch)
    columns = (np.ones(len(y)), y - y.mean(), y - batch_mean[batch])
    weights = np.stack([np.bincount(sample, column) for column in columns], 1) / len(y)
    return EpochTargets(float(y.mean()), float(y.var()), weights)


def possible_ranks(samples: int, batch_size: int, batches_per_rank: int) -> list[int]:
    """The numbers of ranks that give the count of batches that a checkpoint recorded."""
    return [
        ranks
        for ranks in range(1, _MOST_RANKS + 1)
        if Batching(batch_size, ranks).batches_per_rank(samples) == batches_per_rank
    ]
