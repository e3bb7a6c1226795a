"""Findings on a run as a whole, whatever its fault."""

from dcell_audit.core.rules import NOTHING_TO_DO, Rule
from dcell_audit.core.status import Status

STEPS_MISSING = Rule(
    "steps-missing",
    Status.INCONCLUSIVE,
    "Add the log of these steps to the audit. An export may also have saved NaN as a blank.",
)
DIVERGED = Rule("diverged", Status.INCONCLUSIVE, "Do not use results from these steps.")
NON_FINITE_STEPS = Rule("non-finite-steps", None, NOTHING_TO_DO)
OBJECTIVE_CHANGED = Rule("objective-changed", None, "Treat the parts as different experiments.")
AFFECTED_ORIGIN = Rule(
    "affected-origin",
    Status.INCONCLUSIVE,
    "Retrain from new weights, or accept this finding if that start does not matter.",
)
UNPROVEN_ORIGIN = Rule(
    "unproven-origin",
    Status.INCONCLUSIVE,
    "Add the earlier run to the audit and settle it, or accept this finding.",
)
