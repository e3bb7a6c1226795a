"""The policy's findings. They decide the gate and leave a run's status alone."""

from dcell_audit.core.rules import Rule
from dcell_audit.core.status import Status

POLICY_REGIME = Rule(
    "policy-regime",
    Status.MISMATCH,
    "Retrain under the policy's objective, or accept this finding.",
)
POLICY_ALPHA = Rule(
    "policy-alpha", Status.MISMATCH, "Retrain with the policy's alpha, or accept this finding."
)
POLICY_UNPROVEN = Rule(
    "policy-unproven",
    Status.INCONCLUSIVE,
    "Give the audit checkpoints and --data, or record captures.",
)
NO_RECENT_RUN = Rule(
    "no-recent-run", Status.INCONCLUSIVE, "Check that new runs still reach the audited paths."
)
