"""The recorder as a Lightning callback. Needs the `lightning` extra."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from torch import nn

from dcell_audit.capture.recorder import DEFAULT_BYTES, Recorder


class CaptureLoss(Callback):
    """Saves what reaches the DCell loss on some logged steps, from every rank, in the run folder.

    `loss` is the loss module or the name under which the LightningModule holds it.
    """

    def __init__(
        self,
        loss: str | nn.Module = "loss_func",
        *,
        run_folder: str | Path | None = None,
        every: int | None = None,
        max_bytes: int = DEFAULT_BYTES,
    ) -> None:
        self.loss = loss
        self.run_folder = run_folder
        self.every = every
        self.max_bytes = max_bytes
        self._open_step = ExitStack()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._module = (
            pl_module.get_submodule(self.loss) if isinstance(self.loss, str) else self.loss
        )
        # Only rank 0 has the logger's folder.
        folder = str(self.run_folder or _run_folder(trainer)) if trainer.is_global_zero else ""
        self._recorder = Recorder(
            trainer.strategy.broadcast(folder),
            every=self.every,
            max_bytes=self.max_bytes,
            rank=trainer.global_rank,
            world_size=trainer.world_size,
        )

    def on_train_batch_start(self, trainer: Trainer, *_rest: Any) -> None:
        self._open_step.close()
        # Lightning has no public name for the loggers' step, which global_step need not equal.
        step = trainer.fit_loop.epoch_loop._batches_that_stepped
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        logged = interval and (step + 1) % interval == 0
        if logged and not trainer.fit_loop._should_accumulate():
            recording = self._recorder.step(self._module, step, trainer.current_epoch)
            self._open_step.enter_context(recording)

    def on_train_batch_end(self, *_rest: Any) -> None:
        self._open_step.close()

    def on_exception(self, *_rest: Any) -> None:
        self._open_step.close()


def _run_folder(trainer: Trainer) -> Path:
    logger = trainer.logger
    if isinstance(logger, WandbLogger):
        return Path(logger.experiment.dir).parent
    return Path((logger and logger.log_dir) or trainer.default_root_dir)
