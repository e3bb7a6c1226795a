"""PEAL 0.1.0's fault, for audits only: the adjustment leaks into the reported losses."""

from torch import Tensor

from dcell_audit.losses.group_dro import GroupDroLossComputer


class LeakingLossComputer(GroupDroLossComputer):
    def compute_robust_loss(self, group_loss: Tensor) -> tuple[Tensor, Tensor]:
        actual_loss, weights = super().compute_robust_loss(group_loss)
        if self._is_adjusted():
            # In place, as PEAL does it: the statistics then see the raised group losses.
            adjustment = weights.new_tensor(self._adjustment())
            group_loss += adjustment
            actual_loss = actual_loss + adjustment @ weights
        return actual_loss, weights
