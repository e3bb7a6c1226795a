"""The Group-DRO loss of Sagawa et al. 2020, with the interface of PEAL's loss computer."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from dcell_audit.core.arrays import Array
from dcell_audit.group_dro.groups import GROUPS

_LARGEST_EXPONENT = 80  # past this, all are lowered alike, so that none overflows
_STATE = ("adj", "adv_probs", "exp_avg_loss", "exp_avg_initialized")
_MOST_PENDING = 256


class _Sums(NamedTuple):
    """Per group, over the batches since the last reset."""

    loss: Tensor
    correct: Tensor
    samples: Tensor
    updated_samples: Tensor
    updated_batches: Tensor
    actual_loss: Tensor  # the same in every group


class GroupDroLossComputer:
    """Cross-entropy weighted towards the worst of four groups (index 2 * y + confounder).

    No argument is changed in place, and no statistic holds an autograd graph.
    """

    def __init__(
        self,
        group_counts: Tensor | Array | Sequence[float],
        alpha: float,
        gamma: float = 0.1,
        adj: Tensor | Array | Sequence[float] | None = None,
        min_var_weight: float = 0,
        step_size: float = 0.01,
        normalize_loss: bool = False,
        btl: bool = False,
        device: str | torch.device = "cpu",
    ) -> None:
        self.n_groups = len(GROUPS)
        self.group_str = list(GROUPS)
        self.criterion = nn.CrossEntropyLoss(reduction="none")
        self.alpha = alpha
        self.gamma = gamma
        self.min_var_weight = min_var_weight
        self.step_size = step_size
        self.normalize_loss = normalize_loss
        self.btl = btl
        self.device = device
        self.group_counts = self._per_group("group_counts", group_counts)
        self.adj = self._zeros() if adj is None else self._per_group("adj", adj).float()
        self._check_settings()
        self._indices = torch.arange(self.n_groups, device=device).unsqueeze(1)
        self.group_frac = (self.group_counts / self.group_counts.sum()).float()
        self.adv_probs = self._zeros() + 1 / self.n_groups
        self.exp_avg_loss = self._zeros()
        self.exp_avg_initialized = self._zeros().bool()
        self.reset_stats()

    def loss(self, yhat: Tensor, y: Tensor, group_idx: Tensor) -> Tensor:
        """The robust loss of logits `yhat` [B, C], for labels `y` [B] in groups `group_idx` [B]."""
        if yhat.ndim != 2 or not len(yhat) or not yhat.shape[:1] == y.shape == group_idx.shape:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in (yhat, y, group_idx))
            raise ValueError(f"yhat, y and group_idx must be [B, C], [B] and [B], not {shapes}")
        shares, group_count = self._shares(group_idx)
        group_loss = _group_means(shares, self.criterion(yhat, y))
        group_acc = _group_means(shares, yhat.argmax(1) == y)
        self.update_exp_avg_loss(group_loss, group_count)
        robust = self.compute_robust_loss_btl if self.btl else self.compute_robust_loss
        actual_loss, weights = robust(group_loss)
        self.update_stats(actual_loss, group_loss, group_acc, group_count, weights)
        return actual_loss

    def compute_group_avg(self, losses: Tensor, group_idx: Tensor) -> tuple[Tensor, Tensor]:
        """Each group's mean and count. An empty group has mean 0."""
        if group_idx.shape != (losses.numel(),):
            raise ValueError(f"{losses.numel()} losses, but group_idx is {list(group_idx.shape)}")
        shares, group_count = self._shares(group_idx)
        return _group_means(shares, losses.reshape(-1)), group_count

    def update_exp_avg_loss(self, group_loss: Tensor, group_count: Tensor) -> None:
        seen, present = self.exp_avg_initialized.tolist(), [n > 0 for n in group_count.tolist()]
        latest = group_loss.detach().float()
        if all(seen) and all(present):
            self.exp_avg_loss = self.exp_avg_loss.lerp(latest, self.gamma)
            return
        rates = [self.gamma * here if old else 1.0 for old, here in zip(seen, present, strict=True)]
        self.exp_avg_loss = self.exp_avg_loss.lerp(latest, latest.new_tensor(rates))
        if not all(seen):
            self.exp_avg_initialized = self.exp_avg_initialized | group_count.bool()

    def compute_robust_loss(self, group_loss: Tensor) -> tuple[Tensor, Tensor]:
        """Exponentiated weighting. The adjustment counts only if every `adj` is positive."""
        # Four numbers are far quicker in Python than as a tensor.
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
        self.adv_probs = self.adv_probs.new_tensor([value / total for value in grown])
        return _weighted(group_loss, self.adv_probs), self.adv_probs

    def compute_robust_loss_btl(self, group_loss: Tensor) -> tuple[Tensor, Tensor]:
        return self.compute_robust_loss_greedy(group_loss, self.greedy_ranking())

    def greedy_ranking(self) -> Tensor:
        """The values by which `btl` ranks the groups."""
        return self.exp_avg_loss + self.exp_avg_loss.new_tensor(self._adjustment())

    def compute_robust_loss_greedy(
        self, group_loss: Tensor, ref_loss: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Weight the groups with the highest `ref_loss` until a share `alpha` of data is used."""
        ranks, fractions = ref_loss.tolist(), self.group_frac.numpy(force=True)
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
        weights = torch.from_numpy(mixed).to(self.device)
        return _weighted(group_loss, weights), weights

    def reset_stats(self) -> None:
        """Zero the statistics. `adv_probs` and `exp_avg_loss` stay."""
        self._folded = self._zeros().repeat(len(_Sums._fields), 1)
        self._pending: list[Tensor] = []
        self.batch_count = 0.0

    def update_stats(
        self,
        actual_loss: Tensor,
        group_loss: Tensor,
        group_acc: Tensor,
        group_count: Tensor,
        weights: Tensor | None = None,
    ) -> None:
        """Add a batch to the statistics. Without `weights`, every group counts as updated."""
        # Sums of four numbers cost as much as sums of thousands, so batches are added in bulk.
        used = group_count if weights is None else weights
        with torch.no_grad():
            parts = [group_loss, group_acc, group_count, used, actual_loss.expand(self.n_groups)]
            self._pending.append(torch.stack(parts))
        self.batch_count += 1
        if len(self._pending) >= _MOST_PENDING:
            self._sums()

    def _sums(self) -> _Sums:
        if self._pending:
            loss, accuracy, count, weight, actual = torch.stack(self._pending, 1).float()
            updated = count * (weight > 0)
            rows = [loss * count, accuracy * count, count, updated, updated.sign(), actual]
            self._folded, self._pending = self._folded + torch.stack(rows).sum(1), []
        return _Sums(*self._folded)

    @property
    def processed_data_counts(self) -> Tensor:
        return self._sums().samples

    @property
    def update_data_counts(self) -> Tensor:
        return self._sums().updated_samples

    @property
    def update_batch_counts(self) -> Tensor:
        return self._sums().updated_batches

    @property
    def avg_group_loss(self) -> Tensor:
        return self._sums().loss / self.processed_data_counts.clamp(min=1)

    @property
    def avg_group_acc(self) -> Tensor:
        return self._sums().correct / self.processed_data_counts.clamp(min=1)

    @property
    def avg_actual_loss(self) -> Tensor:
        return self._sums().actual_loss[0] / max(self.batch_count, 1)

    @property
    def avg_per_sample_loss(self) -> Tensor:
        return self._sums().loss.sum() / self.processed_data_counts.sum().clamp(min=1)

    @property
    def avg_acc(self) -> Tensor:
        return self._sums().correct.sum() / self.processed_data_counts.sum().clamp(min=1)

    def get_model_stats(
        self, model: nn.Module, weight_decay: float, stats_dict: dict[str, float]
    ) -> dict[str, float]:
        """Add `model_norm_sq` and `reg_loss` to `stats_dict`, and return it."""
        squares = (parameter.detach().float().square().sum() for parameter in model.parameters())
        stats_dict["model_norm_sq"] = float(sum(squares))
        stats_dict["reg_loss"] = weight_decay / 2 * stats_dict["model_norm_sq"]
        return stats_dict

    def get_stats(
        self, model: nn.Module | None = None, weight_decay: float | None = None
    ) -> dict[str, float]:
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
        if model is None:
            return stats
        if weight_decay is None:
            raise ValueError("get_stats needs weight_decay when it is given a model")
        return self.get_model_stats(model, weight_decay, stats)

    def state_dict(self) -> dict[str, Tensor]:
        """All that changes during training, as tensors for `torch.save`."""
        state = {name: getattr(self, name).detach().clone() for name in _STATE}
        state["sums"] = torch.stack(list(self._sums()))
        return {**state, "batch_count": torch.tensor(self.batch_count, dtype=torch.float64)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        expected = self.state_dict()
        shapes = {name: getattr(value, "shape", None) for name, value in state.items()}
        if shapes != {name: value.shape for name, value in expected.items()}:
            raise ValueError(f"not a state_dict() of this class, which holds {sorted(expected)}")
        for name in _STATE:
            setattr(self, name, state[name].to(self.device, copy=True))
        self._folded, self._pending = state["sums"].to(self.device, copy=True), []
        self.batch_count = float(state["batch_count"])

    def _is_adjusted(self) -> bool:
        return all(value > 0 for value in self.adj.tolist())

    def _adjustment(self) -> list[float]:
        pairs = zip(self.adj.tolist(), self.group_counts.tolist(), strict=True)
        return [adj / math.sqrt(count) if count else 0 for adj, count in pairs]

    def _shares(self, group_idx: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's share in each group's mean, [groups, B], and the groups' sizes."""
        members = (group_idx == self._indices).float()
        group_count = members.sum(1)
        if sum(group_count.tolist()) != group_idx.numel():
            strays = group_idx[members.sum(0) == 0].unique().tolist()
            raise ValueError(f"group indices must be 0 to {self.n_groups - 1}, not {strays[:5]}")
        return members.div_(group_count.clamp(min=1).unsqueeze_(1)), group_count

    def _zeros(self) -> Tensor:
        return torch.zeros(self.n_groups, dtype=torch.float32, device=self.device)

    def _per_group(self, name: str, values: Tensor | Array | Sequence[float]) -> Tensor:
        tensor = torch.as_tensor(values, device=self.device).detach().clone()
        if tensor.shape != (self.n_groups,) or not tensor.isfinite().all():
            raise ValueError(f"{name} must be {self.n_groups} finite numbers, not {values}")
        return tensor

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


def _group_means(shares: Tensor, values: Tensor) -> Tensor:
    # torch.mv and torch.dot keep float32 under CPU autocast, where `@` would round to bfloat16.
    if values.dtype == torch.float64:
        return torch.mv(shares.double(), values)
    return torch.mv(shares, values.float())


def _weighted(group_loss: Tensor, weights: Tensor) -> Tensor:
    return torch.dot(group_loss, weights.to(group_loss.dtype))
