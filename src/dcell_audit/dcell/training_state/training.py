"""How the weights in a checkpoint were trained, as far as the run's records tell."""

from dataclasses import dataclass
from typing import Self

from dcell_audit.dcell.replay.checkpoint import Checkpoint

# BatchNorm also counts the trial batches that a trainer may run before training.
_TRIAL_BATCHES = 10


@dataclass(frozen=True)
class Training:
    alpha: float
    batch_size: int  # on each rank
    ranks: int  # at least so many
    batches: int  # on each rank, those of resumed parts included
    own_batches: int  # the last of those, which the part under audit trained
    batches_per_epoch: int | None  # unknown in the first epoch
    from_scratch: bool  # the part is known to have begun with new weights

    @classmethod
    def of(
        cls,
        checkpoint: Checkpoint,
        alpha: float,
        batch_size: int,
        ranks: int,
        *,
        resumed_at: int = 0,
        warm_start: bool = False,
    ) -> Self:
        """`resumed_at` is the part's first step, on the axis of `checkpoint.progress.step`."""
        progress = checkpoint.progress
        batches = progress.batches or 0
        own = batches * max(1 - resumed_at / max(progress.step or 0, 1), 0)
        per_epoch = progress.epoch and (batches - progress.batches_in_epoch) // progress.epoch
        # Weights from another run bring their BatchNorm's count of batches with them.
        name = f"subsystems.{checkpoint.hierarchy.root}.batch_norm.num_batches_tracked"
        counter = checkpoint.tensors.get(name)
        is_new = counter and 0 <= int(checkpoint.array(counter)) - batches <= _TRIAL_BATCHES
        from_scratch = bool(is_new and not resumed_at and not warm_start)
        return cls(alpha, batch_size, ranks, batches, round(own), per_epoch or None, from_scratch)

    def own_steps(self, optimizer_steps: int) -> int:
        """How many of the optimizer's steps the part under audit took."""
        return min(optimizer_steps * self.own_batches // self.batches, self.own_batches)
