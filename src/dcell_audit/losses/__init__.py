"""The objectives as torch code. Nothing here knows about files."""

from dcell_audit.losses.dcell import DCellLoss
from dcell_audit.losses.group_dro import GroupDroLossComputer
from dcell_audit.losses.regimes import Gap, HeadErrors, head_errors

__all__ = ["DCellLoss", "Gap", "GroupDroLossComputer", "HeadErrors", "head_errors"]
