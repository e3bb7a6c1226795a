"""The counts and clocks that every log may have, and the kinds of metric."""

TRAINER_STEP, WANDB_STEP, EPOCH = "step", "_step", "epoch"
TIMESTAMP, RUNTIME = "_timestamp", "_runtime"
AXES = (TRAINER_STEP, WANDB_STEP, EPOCH)  # what steps may count, the best first

PLAIN = {
    "trainer/global_step": TRAINER_STEP,
    "global_step": TRAINER_STEP,
    "step": TRAINER_STEP,
    "_step": WANDB_STEP,
    "epoch": EPOCH,
    "_timestamp": TIMESTAMP,
    "timestamp": TIMESTAMP,
    "wall_time": TIMESTAMP,
    "_runtime": RUNTIME,
}


def is_count(metric: str) -> bool:
    """Whether a metric is a whole number: a step, an epoch, or a size of the model."""
    return metric in AXES or metric.startswith("model/")


def is_result(metric: str) -> bool:
    """Whether a metric is something measured, and not a count or a clock."""
    return not is_count(metric) and metric not in (TIMESTAMP, RUNTIME)


def is_training(metric: str) -> bool:
    return metric.startswith("train")


def follows_training(metric: str) -> bool:
    """Whether a metric's steps only ever rise during one fit.

    Tests may repeat an earlier epoch, and validation batches have a counter of their own.
    """
    return is_training(metric) or (metric.startswith("val") and "_step/" not in metric)
