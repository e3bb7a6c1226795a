"""Group DRO's weights and running statistics (Sagawa et al. 2020), from each group's mean loss.

Training uses this with torch tensors, through `GroupDroLossComputer`, and an audit with NumPy.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dcell_audit.core.arrays import AnyArray, cast, detached
from dcell_audit.group_dro.groups import GROUPS

_LARGEST_EXPONENT = 80  # past this, all are lowered alike, so that none overflows
_MOST_PENDING = 256


class _Sums(NamedTuple):
    """Per group, over the batches since the last reset."""

    loss: AnyArray
    correct: AnyArray
    samples: AnyArray
    updated_samples: AnyArray
    updated_batches: AnyArray
    actual_loss: AnyArray  # the same in every group


class RobustLoss:
    """No argument is changed in place, and no statistic holds an autograd graph."""

    _xp: Any = np

    def __init__(
        self,
        group_counts: AnyArray | Sequence[float],
        alpha: float,
        gamma: float = 0.1,
        adj: AnyArray | Sequence[float] | None = None,
        min_var_weight: float = 0,
        step_size: float = 0.01,
        normalize_loss: bool = False,
        btl: bool = False,
        device: Any = "cpu",
    ) -> None:
        self.n_groups = len(GROUPS)
        self.group_str = list(GROUPS)
        self.alpha = alpha
        self.gamma = gamma
        self.min_var_weight = min_var_weight
        self.step_size = step_size
        self.normalize_loss = normalize_loss
        self.btl = btl
        self.device = device
        self.group_counts = self._per_group("group_counts", group_counts)
        self.adj = self._zeros() if adj is None else self._float32(self._per_group("adj", adj))
        self._check_settings()
        self.group_frac = self._float32(self.group_counts / self.group_counts.sum())
        self.adv_probs = self._zeros() + 1 / self.n_groups
        self.exp_avg_loss = self._zeros()
        self.exp_avg_initialized = self._zeros() > 0
        self.reset_stats()

    def from_group_means(
        self, group_loss: AnyArray, group_acc: AnyArray, group_count: AnyArray
    ) -> AnyArray:
        """The robust loss of one batch. Updates the weights and the statistics."""
        self.update_exp_avg_loss(group_loss, group_count)
        robust = self.compute_robust_loss_btl if self.btl else self.compute_robust_loss
        actual_loss, weights = robust(group_loss)
        self.update_stats(actual_loss, group_loss, group_acc, group_count, weights)
        return actual_loss

    def update_exp_avg_loss(self, group_loss: AnyArray, group_count: AnyArray) -> None:
        seen, present = self.exp_avg_initialized.tolist(), [n > 0 for n in group_count.tolist()]
        rates = [self.gamma * here if old else 1.0 for old, here in zip(seen, present, strict=True)]
        moves = zip(self.exp_avg_loss.tolist(), group_loss.tolist(), rates, strict=True)
        self.exp_avg_loss = self._vector([old + rate * (new - old) for old, new, rate in moves])
        if not all(seen):
            self.exp_avg_initialized = self.exp_avg_initialized | (group_count > 0)

    def compute_robust_loss(self, group_loss: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Exponentiated weighting. The adjustment counts only if every `adj` is positive."""
        # Four numbers are far quicker in Python than as an array.
        scores = group_loss.tolist()
        if self._is_adjusted():
            scores = [a + b for a, b in zip(scores, self._adjustment(), strict=True)]
        if self.normalize_loss and (whole := sum(scores)):
            scores = [score / whole for score in scores]
        exponents = [self.step_size * score for score in scores]
        excess = max(max(exponents) - _LARGEST_EXPONENT, 0)
        probs = zip(self.adv_probs.tolist(), exponents, strict=True)
        grown = [prob * math.exp(exponent - excess) for prob, exponent in probs]
        total = sum(grown) or math.nan
        self.adv_probs = self._vector([value / total for value in grown])
        return self._weighted(group_loss, self.adv_probs), self.adv_probs

    def compute_robust_loss_btl(self, group_loss: AnyArray) -> tuple[AnyArray, AnyArray]:
        return self.compute_robust_loss_greedy(group_loss, self.greedy_ranking())

    def greedy_ranking(self) -> AnyArray:
        """The values by which `btl` ranks the groups."""
        return self.exp_avg_loss + self._vector(self._adjustment())

    def compute_robust_loss_greedy(
        self, group_loss: AnyArray, ref_loss: AnyArray
    ) -> tuple[AnyArray, AnyArray]:
        """Weight the groups with the highest `ref_loss` until a share `alpha` of data is used."""
        ranks, fractions = ref_loss.tolist(), np.array(self.group_frac.tolist(), np.float32)
        *leading, last = sorted(range(self.n_groups), key=lambda group: -ranks[group])
        # In float32, as PEAL has it: rounding decides where a group just fills the share.
        shares, used = np.zeros_like(fractions), np.float32(0)
        for group in leading:
            used += fractions[group]
            if used > np.float32(self.alpha):
                last = group
                break
            shares[group] = fractions[group] / np.float32(self.alpha)
        shares[last] = 1 - shares.sum()
        mixed = fractions * self.min_var_weight + shares * (1 - self.min_var_weight)
        weights = self._vector(mixed.tolist())
        return self._weighted(group_loss, weights), weights

    def reset_stats(self) -> None:
        """Zero the statistics. `adv_probs` and `exp_avg_loss` stay."""
        self._folded = self._xp.stack([self._zeros()] * len(_Sums._fields))
        self._pending: list[AnyArray] = []
        self.batch_count = 0.0

    def update_stats(
        self,
        actual_loss: AnyArray,
        group_loss: AnyArray,
        group_acc: AnyArray,
        group_count: AnyArray,
        weights: AnyArray | None = None,
    ) -> None:
        """Add a batch to the statistics. Without `weights`, every group counts as updated."""
        # Sums of four numbers cost as much as sums of thousands, so batches are added in bulk.
        used = group_count if weights is None else weights
        actual = self._xp.broadcast_to(detached(actual_loss), (self.n_groups,))
        parts = [detached(group_loss), detached(group_acc), group_count, detached(used), actual]
        self._pending.append(self._xp.stack(parts))
        self.batch_count += 1
        if len(self._pending) >= _MOST_PENDING:
            self._sums()

    def _sums(self) -> _Sums:
        if self._pending:
            loss, accuracy, count, weight, actual = self._float32(self._xp.stack(self._pending, 1))
            updated = count * (weight > 0)
            rows = [loss * count, accuracy * count, count, updated, self._xp.sign(updated), actual]
            self._folded, self._pending = self._folded + self._xp.stack(rows).sum(1), []
        return _Sums(*self._folded)

    @property
    def processed_data_counts(self) -> AnyArray:
        return self._sums().samples

    @property
    def update_data_counts(self) -> AnyArray:
        return self._sums().updated_samples

    @property
    def update_batch_counts(self) -> AnyArray:
        return self._sums().updated_batches

    @property
    def avg_group_loss(self) -> AnyArray:
        return self._sums().loss / self.processed_data_counts.clip(min=1)

    @property
    def avg_group_acc(self) -> AnyArray:
        return self._sums().correct / self.processed_data_counts.clip(min=1)

    @property
    def avg_actual_loss(self) -> AnyArray:
        return self._sums().actual_loss[0] / max(self.batch_count, 1)

    @property
    def avg_per_sample_loss(self) -> AnyArray:
        return self._sums().loss.sum() / self.processed_data_counts.sum().clip(min=1)

    @property
    def avg_acc(self) -> AnyArray:
        return self._sums().correct.sum() / self.processed_data_counts.sum().clip(min=1)

    def get_stats(self) -> dict[str, float]:
        per_group = {
            "avg_loss": self.avg_group_loss.tolist(),
            "exp_avg_loss": self.exp_avg_loss.tolist(),
            "avg_acc": self.avg_group_acc.tolist(),
            "update_batch_count": self.update_batch_counts.tolist(),
        }
        stats = {
            f"{name}_group:{group}": values[index]
            for index, group in enumerate(self.group_str)
            for name, values in per_group.items()
        }
        stats["avg_actual_loss"] = self.avg_actual_loss.item()
        stats["avg_per_sample_loss"] = self.avg_per_sample_loss.item()
        stats["avg_acc"] = self.avg_acc.item()
        stats["avg_group_acc"] = self.avg_group_acc.mean().item()
        stats["worst_group_acc"] = self.avg_group_acc.min().item()
        return stats

    def _is_adjusted(self) -> bool:
        return all(value > 0 for value in self.adj.tolist())

    def _adjustment(self) -> list[float]:
        pairs = zip(self.adj.tolist(), self.group_counts.tolist(), strict=True)
        return [adj / math.sqrt(count) if count else 0 for adj, count in pairs]

    def _weighted(self, group_loss: AnyArray, weights: AnyArray) -> AnyArray:
        # torch.dot keeps float32 under CPU autocast, where `@` would round to bfloat16.
        return self._xp.dot(group_loss, cast(weights, group_loss.dtype))

    def _vector(self, values: Sequence[float]) -> AnyArray:
        return self._xp.asarray(values, dtype=self._xp.float32, device=self.device)

    def _zeros(self) -> AnyArray:
        return self._vector([0.0] * self.n_groups)

    def _float32(self, values: AnyArray) -> AnyArray:
        return cast(values, self._xp.float32)

    def _copy(self, values: AnyArray | Sequence[float]) -> AnyArray:
        return np.array(values)

    def _per_group(self, name: str, values: AnyArray | Sequence[float]) -> AnyArray:
        own = self._copy(values)
        if own.shape != (self.n_groups,) or not self._xp.isfinite(own).all():
            raise ValueError(f"{name} must be {self.n_groups} finite numbers, not {values}")
        return own

    def _check_settings(self) -> None:
        counts = self.group_counts
        for valid, rule in [
            (0 < self.alpha <= 1, f"alpha must be in (0, 1], not {self.alpha}"),
            (0 <= self.gamma <= 1, f"gamma must be in [0, 1], not {self.gamma}"),
            (0 <= self.min_var_weight <= 1, "min_var_weight must be in [0, 1]"),
            (0 <= self.step_size < math.inf, "step_size must be finite and not negative"),
            (counts.min() >= 0 and counts.sum() > 0, "group_counts must count some samples"),
            (not self.adj[counts == 0].any(), "adj must be 0 for a group without samples"),
        ]:
            if not valid:
                raise ValueError(rule)
