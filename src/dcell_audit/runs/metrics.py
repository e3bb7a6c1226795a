"""The logged names that an audit reads, and the one spelling that it gives each."""

import re
from functools import lru_cache

TRAINER_STEP, WANDB_STEP, EPOCH = "step", "_step", "epoch"
TIMESTAMP, RUNTIME, TERMS = "_timestamp", "_runtime", "terms"
COUNTS = {TRAINER_STEP, WANDB_STEP, EPOCH, TERMS}

_PLAIN = {
    "trainer/global_step": TRAINER_STEP,
    "global_step": TRAINER_STEP,
    "step": TRAINER_STEP,
    "_step": WANDB_STEP,
    "epoch": EPOCH,
    "_timestamp": TIMESTAMP,
    "timestamp": TIMESTAMP,
    "_runtime": RUNTIME,
    "model/num_go_terms": TERMS,
    "num_go_terms": TERMS,
}
_DCELL = re.compile(
    r"(train|val|test)/(?:((?:primary_|(?:weighted_)?auxiliary_)?loss)"
    r"|(transformed/)?gene_interaction/(mse|rmse|pearson))(_step|_epoch)?"
)
_GROUP_DRO = re.compile(
    r"(train|val|test)_(\w+_group:[01]-[01]|avg_\w+|worst_group_acc|model_norm_sq|reg_loss)"
    r"|group_[01]-[01]_adj"
)


@lru_cache(maxsize=65536)
def canonical(name: str) -> str | None:
    """The audit's name for a logged one, or None for a metric that it has no use for."""
    name = name.lower().replace(" ", "_")
    if match := _DCELL.fullmatch(name):
        stage, loss, transformed, score, suffix = match.groups()
        # Without a suffix, training values are per step and all others per epoch.
        if suffix == ("_epoch" if stage == "train" else "_step"):
            stage += suffix
        return f"{stage}/{loss or ('transformed_' if transformed else '') + score}"
    return name if _GROUP_DRO.fullmatch(name) else _PLAIN.get(name)


def is_result(metric: str) -> bool:
    """Whether a canonical name is something measured, and not a count or a clock."""
    return metric not in _PLAIN.values()
