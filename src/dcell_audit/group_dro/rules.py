"""The regimes of a Group-DRO run, and the findings on one. docs/rules.md gives their causes."""

from dcell_audit.core.rules import NOTHING_TO_DO, Rule
from dcell_audit.core.status import Status
from dcell_audit.core.weighing import Regimes

REGIMES = Regimes(valid=("documented",), faulty=("leaked",))

ADJUSTMENT_LEAKED = Rule(
    "adjustment-leaked",
    Status.AFFECTED,
    "Keep the model: the leak changes only logged training losses, not gradients or accuracies. "
    "Report the corrected losses.",
)
ADJUSTMENT_IGNORED = Rule(
    "adjustment-ignored",
    Status.MISMATCH,
    "Make every adjustment positive, or set all to 0, and retrain.",
)
STATISTICS_DIFFER = Rule(
    "statistics-differ",
    Status.MISMATCH,
    "Check that the batches, the config and the logs are of one run.",
)
LEAK_POSSIBLE = Rule(
    "leak-possible", Status.INCONCLUSIVE, "To settle it, record the batches in a short rerun."
)
LEAK_UNREACHABLE = Rule("leak-unreachable", Status.UNAFFECTED, NOTHING_TO_DO)
AUTOMATIC_ADJUSTMENT_IDLE = Rule(
    "automatic-adjustment-idle", None, "Turn btl on if the adjustment is meant to count."
)
