"""How a validation epoch shares its samples among ranks and batches."""

from dataclasses import dataclass, replace

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.runs.trainer import Trainer

_MOST_RANKS = 1024  # bounds the search; the real runs had four


@dataclass(frozen=True)
class Batching:
    batch_size: int
    ranks: int
    batches: int | None = None  # on each rank, where `limit_val_batches` or `drop_last` cut them
    ranks_known: bool = True
    fits: bool = True  # all the samples make just the number of batches that the run had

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
    if batching.batches:
        position = position[: batching.batches * batching.batch_size * ranks]
    sample, batch = position % count, position // (ranks * batching.batch_size) * ranks
    batch += position % ranks
    y = target[sample].astype(np.float64)
    batch_mean = np.bincount(batch, y) / np.bincount(batch)
    columns = (np.ones(len(y)), y - y.mean(), y - batch_mean[batch])
    weights = np.stack([np.bincount(sample, column, count) for column in columns], 1) / len(y)
    return EpochTargets(float(y.mean()), float(y.var()), weights)


def batchings(
    samples: int, batch_size: int, batches: int | None, trainer: Trainer, logged_ranks: int
) -> list[Batching]:
    """How a run may have validated on so many samples, the likeliest first.

    `batches` is the count on each rank that a checkpoint recorded, and `logged_ranks` the number
    of ranks whose logs were found.
    """
    # torchcell's script takes the number of nodes from SLURM, so the config may give too few.
    declared = trainer.ranks if (trainer.ranks or 0) >= logged_ranks else None
    usual = Batching(batch_size, declared or logged_ranks, ranks_known=bool(declared))
    if batches is None or (declared and usual.batches_per_rank(samples) == batches):
        return [usual]
    possible = [
        ranks
        for ranks in range(usual.ranks, min(_MOST_RANKS, -(-samples // batches)) + 1)
        if ranks % (trainer.devices or 1) == 0
        and Batching(batch_size, ranks).batches_per_rank(samples) == batches
    ]
    whole = [
        Batching(batch_size, ranks, ranks_known=len(possible) == 1, fits=not declared)
        for ranks in possible[:1]
    ]
    if usual.batches_per_rank(samples) > batches:
        return [replace(usual, batches=batches, fits=False), *whole]
    return whole or [replace(usual, fits=False)]  # several loaders share one count
