"""DCell's training loss (Ma et al. 2018)."""

from collections.abc import Mapping
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dcell_audit.losses.regimes import combine

ROOT_ALIAS = "GO:ROOT"


class DCellLoss(nn.Module):
    """The root's mean squared error plus `alpha` times the sum or mean of the other heads'.

    Nothing is broadcast. The root's own head is known by `outputs["root_key"]` and the alias
    "GO:ROOT" alone. Weight decay belongs to the optimizer.
    """

    def __init__(
        self,
        alpha: float = 0.3,
        use_auxiliary_losses: bool = True,
        *,
        aux_reduction: Literal["sum", "mean"],
    ) -> None:
        # Not super(): a subclass may list torchcell's loss as a second base, for its class check.
        nn.Module.__init__(self)
        if aux_reduction not in ("sum", "mean"):
            raise ValueError(f"aux_reduction must be 'sum' or 'mean', not {aux_reduction!r}")
        self.alpha = alpha
        self.use_auxiliary_losses = use_auxiliary_losses
        self.aux_reduction = aux_reduction

    def forward(
        self, predictions: Tensor, outputs: Mapping[str, Any], target: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss and its detached primary, auxiliary and weighted auxiliary parts."""
        _check_shapes({"predictions": predictions}, target)
        total = primary = nn.functional.mse_loss(predictions, target)
        auxiliary, weighted = primary.new_zeros(()), primary.new_zeros(())
        if self.use_auxiliary_losses and (heads := auxiliary_heads(outputs)):
            _check_shapes(heads, target)
            errors = _squared_errors(torch.stack(list(heads.values())), target)
            auxiliary = combine(errors, self.aux_reduction)
            weighted = self.alpha * auxiliary
            total = primary + weighted
        return total, {
            "primary_loss": primary.detach(),
            "auxiliary_loss": auxiliary.detach(),
            "weighted_auxiliary_loss": weighted.detach(),
        }


def auxiliary_heads(outputs: Mapping[str, Any]) -> dict[str, Tensor]:
    heads = dict(outputs.get("linear_outputs", {}))
    if heads and "root_key" not in outputs:
        raise ValueError("outputs has 'linear_outputs' but no 'root_key' to name the root's head")
    heads.pop(ROOT_ALIAS, None)
    heads.pop(outputs.get("root_key"), None)
    return heads


def _squared_errors(heads: Tensor, target: Tensor) -> Tensor:
    """The mean squared error of each head in a stack. `mse_loss` keeps float32 under autocast."""
    errors = nn.functional.mse_loss(heads, target.expand_as(heads), reduction="none")
    return errors.reshape(len(heads), -1).mean(1)


def _check_shapes(tensors: Mapping[str, Tensor], target: Tensor) -> None:
    shape = target.shape
    for name, tensor in tensors.items():
        if tensor.shape != shape:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)} but the target has {tuple(shape)}: "
                "shapes must match exactly"
            )
