"""Findings on DCell runs. docs/rules.md gives their causes."""

from dcell_audit.core.rules import NOTHING_TO_DO, Rule
from dcell_audit.core.status import Status

_RETRAIN = "Retrain with the fixed loss and an explicit aux_reduction."
_GIVE_SAMPLES = "Pass the run's own validation samples, in their order, with --data."
_SETTLE = "Add the run's console log or config to the audit, or pass --data to use its checkpoints."

LEGACY_OBJECTIVE = Rule("legacy-objective", Status.AFFECTED, _RETRAIN)
BROADCAST_OBJECTIVE = Rule("broadcast-objective", Status.AFFECTED, _RETRAIN)
PRIMARY_BROADCAST = Rule(
    "primary-broadcast",
    Status.AFFECTED,
    "Give the predictions and the target one shape, and retrain.",
)

PRIMARY_NOT_MSE = Rule(
    "primary-not-mse",
    Status.MISMATCH,
    "Check the shapes of the predictions and the target where they reach the loss.",
)
ALPHA_MISMATCH = Rule(
    "alpha-mismatch", Status.MISMATCH, "Check that the config's alpha reaches the loss."
)
AUXILIARY_MISMATCH = Rule(
    "auxiliary-mismatch", Status.MISMATCH, "Check that use_auxiliary_losses reaches the loss."
)
REDUCTION_MISMATCH = Rule(
    "reduction-mismatch",
    Status.MISMATCH,
    "Check that aux_reduction reaches the loss, and which checkout ran.",
)
UNKNOWN_OBJECTIVE = Rule(
    "unknown-objective", Status.MISMATCH, "Read the loss code of the checkout that ran."
)
GUARD_OBJECTED = Rule(
    "guard-objected", Status.MISMATCH, "Fix the loss as the guard's error said, and retrain."
)

DECLARED_OBJECTIVE = Rule("declared-objective", Status.INCONCLUSIVE, _SETTLE)
REGIME_UNDECIDED = Rule("regime-undecided", Status.INCONCLUSIVE, _SETTLE)
CONFIG_CONFLICT = Rule(
    "config-conflict", Status.INCONCLUSIVE, "Remove or correct the source that is wrong."
)
AUXILIARY_OFF = Rule("auxiliary-off", Status.UNAFFECTED, NOTHING_TO_DO)

# A replay that was asked for and could not be done
NO_CHECKPOINT = Rule(
    "no-checkpoint", Status.INCONCLUSIVE, "Name the folder that holds them with --checkpoints."
)
CHECKPOINT_UNUSABLE = Rule(
    "checkpoint-unusable",
    Status.INCONCLUSIVE,
    "Restore the file and the log of the training that saved it, or move it away.",
)
SAMPLES_DIFFER = Rule("samples-differ", Status.INCONCLUSIVE, _GIVE_SAMPLES)
SAMPLES_REORDERED = Rule("samples-reordered", Status.INCONCLUSIVE, _GIVE_SAMPLES)
UNKNOWN_GENES = Rule(
    "unknown-genes", Status.INCONCLUSIVE, "Pass the run's own samples, with systematic gene names."
)
SAMPLES_UNUSABLE = Rule(
    "samples-unusable",
    Status.INCONCLUSIVE,
    "Repair the dataset folder, or pass the samples as a table.",
)
REPLAY_UNEXPLAINED = Rule(
    "replay-unexplained",
    Status.INCONCLUSIVE,
    "Record captures in a short rerun: they are exact on any hardware.",
)
REPLAY_UNDECIDED = Rule("replay-undecided", None, NOTHING_TO_DO)
CHECKPOINT_UNVALIDATED = Rule("checkpoint-unvalidated", None, NOTHING_TO_DO)
