"""The audit's leak on torch tensors, so that its gradients can be compared too."""

from dcell_audit import GroupDroLossComputer
from dcell_audit.losses.leaked import LeakingLoss


class LeakingLossComputer(LeakingLoss, GroupDroLossComputer):
    pass
