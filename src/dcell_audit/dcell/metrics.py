"""The names that torchcell's DCell trainer logs, and the one spelling that the audit gives each."""

import re

TERMS = "model/terms"

_METRIC = re.compile(
    r"(train|val|test)/(?:((?:primary_|(?:weighted_)?auxiliary_)?loss)"
    r"|(transformed/)?gene_interaction/(mse|rmse|pearson))"
    r"(_step|_epoch)?(?:/dataloader_idx_(\d+))?"
)


def metric_name(logged: str) -> str | None:
    """`<stage>/<measure>`. The stage of a second validation loader is "val1"."""
    if logged in ("model/num_go_terms", "num_go_terms"):
        return TERMS
    if not (match := _METRIC.fullmatch(logged)):
        return None
    stage, loss, transformed, score, suffix, loader = match.groups()
    # Without a suffix, training values are per step and all others per epoch.
    is_unusual = suffix == ("_epoch" if stage == "train" else "_step")
    stage += (loader if loader and int(loader) else "") + (suffix if is_unusual else "")
    return f"{stage}/{loss or ('transformed_' if transformed else '') + score}"


def is_per_step(stage: str) -> bool:
    """As opposed to a mean over an epoch."""
    return stage == "train" or stage.endswith("_step")
