"""Feed a Group-DRO run's batches, in order, through the stateful loss under both regimes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from dcell_audit.capture.files import read_batches
from dcell_audit.core.errors import reading
from dcell_audit.group_dro.passes import Pass, whole_passes
from dcell_audit.group_dro.settings import GroupDroSettings
from dcell_audit.losses.leaked import LeakingLoss
from dcell_audit.losses.robust import RobustLoss

COMPUTERS = {"documented": RobustLoss, "leaked": LeakingLoss}


@dataclass(frozen=True)
class ReplayedPass:
    mode: str
    epoch: int
    stats: dict[str, dict[str, float]]  # by regime
    batches: int
    toss_ups: int  # batches in which float32 rounding may decide which groups get weight


def replay_batches(
    paths: list[Path], settings: GroupDroSettings, adj_by_epoch: dict[int, list[float]]
) -> list[ReplayedPass]:
    """Replay training from epoch 0 for as long as batches and adjustments are known."""
    columns, counts = defaultdict(list), None
    for path in paths:
        with reading(path):
            own, stored_counts = read_batches(path)
        counts = counts or stored_counts
        for name, values in own.items():
            columns[name].append(values)
    with reading(paths[0]):
        passes = list(whole_passes({n: np.concatenate(parts) for n, parts in columns.items()}))
        training = [one for one in passes if one.mode == "train"]
        if not training or training[0].epoch != 0:
            raise ValueError("lacks training epoch 0, on which all later weights depend")
        counts = counts or _training_counts(training, settings, adj_by_epoch)
        replayed = list(_replay_training(training, counts, settings, adj_by_epoch))
        for one in (one for one in passes if one.mode != "train"):
            fresh = RobustLoss(
                one.group_counts(), settings.alpha, step_size=settings.robust_step_size
            )
            stats, toss_ups = _run(fresh, one)
            both = dict.fromkeys(COMPUTERS, stats)  # without an adjustment, nothing can leak
            replayed.append(ReplayedPass(one.mode, one.epoch, both, one.batches, toss_ups))
    return replayed


def _training_counts(
    training: list[Pass], settings: GroupDroSettings, adj_by_epoch: dict[int, list[float]]
) -> list[float]:
    counts = [one.group_counts() for one in training]
    they_matter = settings.btl or any(map(settings.would_leak, adj_by_epoch.values()))
    if they_matter and any(other != counts[0] for other in counts):
        raise ValueError(
            "its epochs differ in their group sizes, so the loss's group_counts are unknown; "
            "record them with the batches"
        )
    return counts[0]


def _replay_training(
    training: list[Pass],
    counts: list[float],
    settings: GroupDroSettings,
    adj_by_epoch: dict[int, list[float]],
) -> Iterator[ReplayedPass]:
    can_leak = any(map(settings.would_leak, adj_by_epoch.values()))
    computers = {
        regime: kind(
            counts,
            settings.alpha,
            gamma=settings.gamma,
            min_var_weight=settings.minimum_variational_weight,
            step_size=settings.robust_step_size,
            normalize_loss=settings.use_normalized_loss,
            btl=settings.btl,
        )
        for regime, kind in COMPUTERS.items()
        if can_leak or regime == "documented"
    }
    for epoch, one in enumerate(training):
        if one.epoch != epoch or epoch not in adj_by_epoch:
            return
        stats = {}
        for regime, computer in computers.items():
            computer.adj = np.array(adj_by_epoch[epoch], np.float32)
            stats[regime], toss_ups = _run(computer, one)
        stats.setdefault("leaked", stats["documented"])
        yield ReplayedPass("train", epoch, stats, one.batches, toss_ups)


def _run(computer: RobustLoss, one: Pass) -> tuple[dict[str, float], int]:
    computer.reset_stats()
    toss_ups = 0
    losses = one.loss.copy()  # the leak changes them in place
    for batch in zip(losses, one.accuracy, one.count, strict=True):
        computer.from_group_means(*batch)
        if computer.btl:
            ranked = sorted(computer.greedy_ranking().tolist())
            toss_ups += any(0 < high - low < 1e-6 * abs(high) for low, high in pairwise(ranked))
        else:
            toss_ups += min(computer.adv_probs.tolist()) < 1e-36  # about to underflow to zero
    return computer.get_stats(), toss_ups
