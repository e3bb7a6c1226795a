"""The Group-DRO loss of Sagawa et al. 2020, with the interface of PEAL's loss computer."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dcell_audit.core.arrays import Array
from dcell_audit.losses.robust import RobustLoss

_STATE = ("adj", "adv_probs", "exp_avg_loss", "exp_avg_initialized")


class GroupDroLossComputer(RobustLoss):
    """Cross-entropy weighted towards the worst of four groups (index 2 * y + confounder).

    No argument is changed in place, and no statistic holds an autograd graph.
    """

    _xp = torch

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
        super().__init__(
            group_counts, alpha, gamma, adj, min_var_weight, step_size, normalize_loss, btl, device
        )
        self.criterion = nn.CrossEntropyLoss(reduction="none")
        self._indices = torch.arange(self.n_groups, device=device).unsqueeze(1)

    def loss(self, yhat: Tensor, y: Tensor, group_idx: Tensor) -> Tensor:
        """The robust loss of logits `yhat` [B, C], for labels `y` [B] in groups `group_idx` [B]."""
        if yhat.ndim != 2 or not len(yhat) or not yhat.shape[:1] == y.shape == group_idx.shape:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in (yhat, y, group_idx))
            raise ValueError(f"yhat, y and group_idx must be [B, C], [B] and [B], not {shapes}")
        shares, group_count = self._shares(group_idx)
        group_loss = _group_means(shares, self.criterion(yhat, y))
        group_acc = _group_means(shares, yhat.argmax(1) == y)
        robust: Tensor = self.from_group_means(group_loss, group_acc, group_count)
        return robust

    def compute_group_avg(self, losses: Tensor, group_idx: Tensor) -> tuple[Tensor, Tensor]:
        """Each group's mean and count. An empty group has mean 0."""
        if group_idx.shape != (losses.numel(),):
            raise ValueError(f"{losses.numel()} losses, but group_idx is {list(group_idx.shape)}")
        shares, group_count = self._shares(group_idx)
        return _group_means(shares, losses.reshape(-1)), group_count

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
        stats = super().get_stats()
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

    def _shares(self, group_idx: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's share in each group's mean, [groups, B], and the groups' sizes."""
        members = (group_idx == self._indices).float()
        group_count = members.sum(1)
        if sum(group_count.tolist()) != group_idx.numel():
            strays = group_idx[members.sum(0) == 0].unique().tolist()
            raise ValueError(f"group indices must be 0 to {self.n_groups - 1}, not {strays[:5]}")
        return members.div_(group_count.clamp(min=1).unsqueeze_(1)), group_count

    def _copy(self, values: Tensor | Array | Sequence[float]) -> Tensor:
        return torch.as_tensor(values, device=self.device).detach().clone()


def _group_means(shares: Tensor, values: Tensor) -> Tensor:
    # torch.mv keeps float32 under CPU autocast, where `@` would round to bfloat16.
    if values.dtype == torch.float64:
        return torch.mv(shares.double(), values)
    return torch.mv(shares, values.float())
