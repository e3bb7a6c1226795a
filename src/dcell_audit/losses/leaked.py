"""PEAL 0.1.0's fault, for audits only: the adjustment leaks into the reported losses."""

from dcell_audit.core.arrays import AnyArray
from dcell_audit.losses.robust import RobustLoss


class LeakingLoss(RobustLoss):
    def compute_robust_loss(self, group_loss: AnyArray) -> tuple[AnyArray, AnyArray]:
        actual_loss, weights = super().compute_robust_loss(group_loss)
        if self._is_adjusted():
            # In place, as PEAL does it: the statistics then see the raised group losses.
            adjustment = self._vector(self._adjustment())
            group_loss += adjustment
            actual_loss = actual_loss + adjustment @ weights
        return actual_loss, weights
