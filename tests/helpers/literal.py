"""The objectives computed the slow way, grid and all."""

import numpy as np
import torch

REGIMES = ("sum", "mean", "sum-broadcast", "mean-broadcast", "legacy")


def auxiliary(heads, target, root, regime):
    broadcast = regime == "legacy" or regime.endswith("-broadcast")
    counted = [head for t, head in enumerate(heads) if t != root or regime == "legacy"]
    errors = [(((head[:, None] if broadcast else head) - target) ** 2).mean() for head in counted]
    return sum(errors, torch.zeros(())) / (1 if regime.startswith("sum") else max(len(errors), 1))


def validation_epoch(heads, target, root, batch_size, ranks=1):
    """The batch-size-weighted means that Lightning logs, with torch's own distributed sampler."""
    heads, target = heads.double(), target.double()
    totals, sizes = [], []
    for rank in range(ranks):
        own = list(torch.utils.data.DistributedSampler(target, ranks, rank, shuffle=False))
        for batch in torch.tensor(own).split(batch_size):
            h, y = heads[:, batch], target[batch]
            regimes = [auxiliary(h, y, root, regime) for regime in REGIMES]
            totals.append([float(value) for value in [((h[root] - y) ** 2).mean(), *regimes]])
            sizes.append(len(batch))
    means = np.average(totals, axis=0, weights=sizes).tolist()
    return dict(zip(["primary", *REGIMES], means, strict=True))
