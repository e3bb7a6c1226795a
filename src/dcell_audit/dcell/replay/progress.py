"""How far a run had come when Lightning saved a checkpoint."""

from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Progress:
    epoch: int
    step: int | None  # the logger step of the validation that saw these weights
    validation_batches: int | None  # on each rank
    batches: int | None = None  # of training, on each rank, resumed parts included
    batches_in_epoch: int = 0  # of the epoch that it was saved in

    @classmethod
    def of(cls, content: dict[str, Any]) -> Self:
        epoch, loop = int(content["epoch"]), content.get("loops", {}).get("fit_loop")
        if not loop:
            return cls(epoch, None, None)
        stepped = int(loop["epoch_loop.state_dict"]["_batches_that_stepped"])
        epochs = loop["epoch_progress"]["current"]
        begun = int(epochs.get("ready", epoch + 1))
        # Lightning counts a batch after its validation. So the count is one ahead once an epoch
        # has ended, and so is the epoch's number once the fit has.
        step, epoch = stepped - int(epochs["processed"] >= begun), min(epoch, max(begun - 1, 0))
        batches = int(loop["epoch_loop.val_loop.batch_progress"]["current"]["ready"])
        trained = loop.get("epoch_loop.batch_progress")
        counts = [int(trained[span]["ready"]) for span in ("total", "current")] if trained else []
        return cls(epoch, step, batches or None, *counts)
