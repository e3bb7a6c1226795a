"""The five DCell objectives, in O(T * B) time and memory."""

from typing import NamedTuple

import torch
from torch import Tensor


class Gap(NamedTuple):
    """The three effects that lead from the `sum` auxiliary loss to the `legacy` one."""

    reduction: Tensor  # a mean in place of the sum
    broadcast: Tensor  # every head held against every target of the batch
    root: Tensor  # the root counted as an auxiliary head


class HeadErrors(NamedTuple):
    """All that the regimes need to know of T heads. Both tensors are [T]."""

    mse: Tensor
    covariance: Tensor  # of each head with the target, within a batch
    root: int

    @property
    def grid(self) -> Tensor:
        """Each head's mean squared error over the [B, B] grid of the broadcast."""
        return self.mse + 2 * self.covariance

    @property
    def primary(self) -> Tensor:
        return self.mse[self.root]

    def auxiliary(self, regime: str) -> Tensor:
        """The auxiliary loss under sum, mean, sum-broadcast, mean-broadcast or legacy."""
        if regime == "legacy":
            return self.grid.mean()
        reduction = regime.removesuffix("-broadcast")
        errors = self.mse if reduction == regime else self.grid
        return combine(self._without_root(errors), reduction)

    def loss(self, regime: str, alpha: float = 0.3) -> Tensor:
        return self.primary + alpha * self.auxiliary(regime)

    def gap(self) -> Gap:
        """Split `auxiliary("legacy") - auxiliary("sum")`. The parts are steps of one path."""
        summed, mean, legacy = map(self.auxiliary, ("sum", "mean", "legacy"))
        broadcast = self.auxiliary("mean-broadcast")
        return Gap(mean - summed, broadcast - mean, legacy - broadcast)

    def _without_root(self, values: Tensor) -> Tensor:
        root = self.root % len(values)
        return torch.cat([values[:root], values[root + 1 :]])


def head_errors(heads: Tensor, target: Tensor, root: int) -> HeadErrors:
    """Measure `heads` [T, B], of which row `root` is the root's, against `target` [B]."""
    if heads.ndim != 2 or heads.shape[1:] != target.shape or not heads.numel():
        shapes = f"{list(heads.shape)} and {list(target.shape)}"
        raise ValueError(f"heads must be [T, B] and the target [B], not {shapes}")
    if not -len(heads) <= root < len(heads):
        raise ValueError(f"root {root} is not one of the {len(heads)} heads")
    dtype = torch.promote_types(torch.result_type(heads, target), torch.float32)
    heads, target = heads.to(dtype), target.to(dtype)
    # Both sides are centred before they are multiplied, or a large mean would drown the product.
    covariance = (_centred(heads) * _centred(target)).mean(1)
    return HeadErrors(squared_errors(heads, target), covariance, root)


def squared_errors(heads: Tensor, target: Tensor) -> Tensor:
    """The mean squared error of each head in a stack of heads shaped like the target."""
    errors = torch.nn.functional.mse_loss(heads, target.expand_as(heads), reduction="none")
    return errors.reshape(len(heads), -1).mean(1)


def combine(errors: Tensor, reduction: str) -> Tensor:
    """The auxiliary loss of the non-root heads' errors; zero where there are none."""
    if reduction not in ("sum", "mean"):
        raise ValueError(
            f"unknown regime {reduction!r}: use sum, mean, sum-broadcast, mean-broadcast or legacy"
        )
    return errors.mean() if reduction == "mean" and len(errors) else errors.sum()


def _centred(values: Tensor) -> Tensor:
    shifted = values - values[..., :1].detach()  # exact for close values, unlike their mean
    return shifted - shifted.mean(-1, keepdim=True)
