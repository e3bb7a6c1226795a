"""The five DCell objectives, in O(T * B) time and memory, on torch tensors or NumPy arrays."""

from typing import NamedTuple

from dcell_audit.core.arrays import AnyArray, cast, detached, namespace


class Gap(NamedTuple):
    """The three effects that lead from the `sum` auxiliary loss to the `legacy` one."""

    reduction: AnyArray  # a mean in place of the sum
    broadcast: AnyArray  # every head held against every target of the batch
    root: AnyArray  # the root counted as an auxiliary head


class HeadErrors(NamedTuple):
    """All that the regimes need to know of T heads. Both arrays are [T]."""

    mse: AnyArray
    covariance: AnyArray  # of each head with the target, within a batch
    root: int

    @property
    def grid(self) -> AnyArray:
        """Each head's mean squared error over the [B, B] grid of the broadcast."""
        return self.mse + 2 * self.covariance

    @property
    def primary(self) -> AnyArray:
        return self.mse[self.root]

    def auxiliary(self, regime: str) -> AnyArray:
        """The auxiliary loss under sum, mean, sum-broadcast, mean-broadcast or legacy."""
        if regime == "legacy":
            return self.grid.mean()
        reduction = regime.removesuffix("-broadcast")
        errors = self.mse if reduction == regime else self.grid
        return combine(self._without_root(errors), reduction)

    def loss(self, regime: str, alpha: float = 0.3) -> AnyArray:
        return self.primary + alpha * self.auxiliary(regime)

    def gap(self) -> Gap:
        """Split `auxiliary("legacy") - auxiliary("sum")`. The parts are steps of one path."""
        summed, mean, legacy = map(self.auxiliary, ("sum", "mean", "legacy"))
        broadcast = self.auxiliary("mean-broadcast")
        return Gap(mean - summed, broadcast - mean, legacy - broadcast)

    def _without_root(self, values: AnyArray) -> AnyArray:
        root = self.root % len(values)
        return namespace(values).concatenate([values[:root], values[root + 1 :]])


def head_errors(heads: AnyArray, target: AnyArray, root: int) -> HeadErrors:
    """Measure `heads` [T, B], of which row `root` is the root's, against `target` [B]."""
    if heads.ndim != 2 or heads.shape[1:] != target.shape or not all(heads.shape):
        shapes = f"{list(heads.shape)} and {list(target.shape)}"
        raise ValueError(f"heads must be [T, B] and the target [B], not {shapes}")
    if not -len(heads) <= root < len(heads):
        raise ValueError(f"root {root} is not one of the {len(heads)} heads")
    xp = namespace(heads)
    dtype = xp.promote_types(xp.result_type(heads, target), xp.float32)
    heads, target = cast(heads, dtype), cast(target, dtype)
    # Both sides are centred before they are multiplied, or a large mean would drown the product.
    covariance = (_centred(heads) * _centred(target)).mean(1)
    return HeadErrors(((heads - target) ** 2).mean(1), covariance, root)


def combine(errors: AnyArray, reduction: str) -> AnyArray:
    """The auxiliary loss of the non-root heads' errors; zero where there are none."""
    if reduction not in ("sum", "mean"):
        raise ValueError(
            f"unknown regime {reduction!r}: use sum, mean, sum-broadcast, mean-broadcast or legacy"
        )
    return errors.mean() if reduction == "mean" and len(errors) else errors.sum()


def _centred(values: AnyArray) -> AnyArray:
    shifted = values - detached(values[..., :1])  # exact for close values, unlike their mean
    return shifted - shifted.mean(-1, keepdims=True)
