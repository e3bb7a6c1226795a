"""The DCell objectives by name. losses/regimes.py has their arithmetic."""

from dcell_audit.core.weighing import Regimes

ROOT_ONLY = "root-only"  # no auxiliary loss at all
PAIRED = ("sum", "mean")
BROADCAST = ("sum-broadcast", "mean-broadcast", "legacy")
WITH_AUXILIARY = PAIRED + BROADCAST
BY_REDUCTION = {"sum": ("sum", "sum-broadcast"), "mean": ("mean", "mean-broadcast", "legacy")}

REGIMES = Regimes(valid=(*PAIRED, ROOT_ONLY), faulty=BROADCAST)
