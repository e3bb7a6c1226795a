"""Findings on runs of any model."""

from dcell_audit.core.rules import NOTHING_TO_DO, Rule
from dcell_audit.core.status import Status

BROADCAST_LOSS = Rule(
    "broadcast-loss",
    Status.AFFECTED,
    "Give the prediction and the target one shape, for example with squeeze(-1), and retrain. "
    "If the broadcast is deliberate, accept this finding in the policy.",
)
NOT_RECOGNISED = Rule(
    "not-recognised",
    Status.INCONCLUSIVE,
    "Add the run's config and its full history to the audit. If it is another model's run, "
    "leave it out or accept this finding in the policy.",
)
OTHER_MODEL = Rule("other-model", Status.SKIPPED, NOTHING_TO_DO)
NEVER_TRAINED = Rule("never-trained", Status.SKIPPED, NOTHING_TO_DO)
