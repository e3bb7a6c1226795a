"""Feed a Group-DRO run's batches, in order, through the stateful loss under both regimes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path

import numpy as np
import torch

from dcell_audit.capture.files import read_batches
from dcell_audit.core.arrays import Array
from dcell_audit.core.errors import reading
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.group_dro.settings import GroupDroSettings
from dcell_audit.losses.group_dro import GroupDroLossComputer
from dcell_audit.losses.leaked import LeakingLossComputer

COMPUTERS = {"documented": GroupDroLossComputer, "leaked": LeakingLossComputer}

Batch = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


@dataclass(frozen=True)
class ReplayedPass:
    mode: str
    epoch: int
    stats: dict[str, dict[str, float]]  # by regime
    batches: int
    toss_ups: int  # batches in which float32 rounding may decide which groups get weight


@dataclass(frozen=True)
class _Pass:
    mode: str
    epoch: int
    batches: list[Batch]

    def group_counts(self) -> list[int]:
        groups = torch.cat([group for _, _, group in self.batches])
        return [int((groups == index).sum()) for index in range(len(GROUPS))]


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
    with reading(paths[0]), torch.inference_mode():
        passes = list(_passes({name: np.concatenate(parts) for name, parts in columns.items()}))
        passes = list(_without_cut_off(passes))
        training = [one for one in passes if one.mode == "train"]
        if not training or training[0].epoch != 0:
            raise ValueError("lacks training epoch 0, on which all later weights depend")
        counts = counts or _training_counts(training, settings, adj_by_epoch)
        replayed = list(_replay_training(training, counts, settings, adj_by_epoch))
        for one in (one for one in passes if one.mode != "train"):
            fresh = GroupDroLossComputer(
                one.group_counts(), settings.alpha, step_size=settings.robust_step_size
            )
            stats, toss_ups = _run(fresh, one.batches)
            both = dict.fromkeys(COMPUTERS, stats)  # without an adjustment, nothing can leak
            replayed.append(ReplayedPass(one.mode, one.epoch, both, len(one.batches), toss_ups))
    return replayed


def _passes(columns: dict[str, Array]) -> Iterator[_Pass]:
    order = np.lexsort((columns["batch"], columns["epoch"], columns["mode"]))
    mode, epoch, batch = (columns[name][order] for name in ("mode", "epoch", "batch"))
    new_pass = (mode[1:] != mode[:-1]) | (epoch[1:] != epoch[:-1])
    # PEAL tests the best epoch once more at the end, under that epoch's number.
    new_pass |= (np.diff(batch) > 1) & (mode[1:] == "test")
    starts = np.flatnonzero(np.append(len(order) > 0, new_pass | (np.diff(batch) != 0)))
    sizes = np.diff(starts, append=len(order)).tolist()
    tensors = [torch.from_numpy(columns[n][order]).split(sizes) for n in ("logits", "y", "group")]
    batches = list(zip(*tensors, strict=True))
    firsts = np.flatnonzero(np.concatenate([[True], new_pass])[starts]).tolist()
    for first, end in pairwise([*firsts, len(batches)]):
        yield _Pass(str(mode[starts[first]]), int(epoch[starts[first]]), batches[first:end])


def _without_cut_off(passes: list[_Pass]) -> Iterator[_Pass]:
    """Leave out a mode's last pass if it is shorter than all before it. Modes come together."""
    for _, own in groupby(passes, lambda one: one.mode):
        *earlier, last = own
        yield from earlier
        if len(last.batches) >= min((len(one.batches) for one in earlier), default=0):
            yield last


def _training_counts(
    training: list[_Pass], settings: GroupDroSettings, adj_by_epoch: dict[int, list[float]]
) -> list[float]:
    counts = [one.group_counts() for one in training]
    they_matter = settings.btl or any(map(settings.would_leak, adj_by_epoch.values()))
    if they_matter and any(other != counts[0] for other in counts):
        raise ValueError(
            "its epochs differ in their group sizes, so the loss's group_counts are unknown; "
            "record them with the batches"
        )
    return [float(count) for count in counts[0]]


def _replay_training(
    training: list[_Pass],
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
            computer.adj = torch.tensor(adj_by_epoch[epoch], dtype=torch.float32)
            stats[regime], toss_ups = _run(computer, one.batches)
        stats.setdefault("leaked", stats["documented"])
        yield ReplayedPass("train", epoch, stats, len(one.batches), toss_ups)


def _run(computer: GroupDroLossComputer, batches: list[Batch]) -> tuple[dict[str, float], int]:
    computer.reset_stats()
    toss_ups = 0
    for batch in batches:
        computer.loss(*batch)
        if computer.btl:
            ranked = sorted(computer.greedy_ranking().tolist())
            toss_ups += any(0 < high - low < 1e-6 * abs(high) for low, high in pairwise(ranked))
        else:
            toss_ups += min(computer.adv_probs.tolist()) < 1e-36  # about to underflow to zero
    return computer.get_stats(), toss_ups
