"""The recorder and guard as a Lightning callback. Needs the `lightning` extra."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger
from torch import nn

from dcell_audit.capture.guard import Expected, WrongObjective, check_expectation
from dcell_audit.capture.recorder import DEFAULT_BYTES, Recorder
from dcell_audit.files.capture_paths import CAPTURE_FOLDER


class CaptureLoss(Callback):
    """Saves what reaches the DCell loss on some logged steps, from every rank, in the run folder.

    `loss` is the loss module or the name under which the LightningModule holds it. With `expect`
    ("sum" or "mean"), any other objective stops all ranks with `WrongObjective`. The other
    arguments are those of `Recorder`.

    >>> trainer = Trainer(callbacks=[CaptureLoss(expect="sum")])
    """

    def __init__(
        self,
        loss: str | nn.Module = "loss_func",
        *,
        expect: Expected | None = None,
        alpha: float | None = None,
        run_folder: str | Path | None = None,
        every: int | None = None,
        max_bytes: int = DEFAULT_BYTES,
    ) -> None:
        check_expectation(expect, alpha)
        self.loss = loss
        self.expect = expect
        self.alpha = alpha
        self.run_folder = run_folder
        self.every = every
        self.max_bytes = max_bytes
        self._open_step = ExitStack()
        self._recording = False
        self._uploaded: set[Path] = set()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._module = (
            pl_module.get_submodule(self.loss) if isinstance(self.loss, str) else self.loss
        )
        # Only rank 0 has the logger's folder.
        folder = str(self.run_folder or _run_folder(trainer)) if trainer.is_global_zero else ""
        folder, self._to_wandb = trainer.strategy.broadcast((folder, bool(_wandb_loggers(trainer))))
        self.recorder = Recorder(
            folder,
            expect=self.expect,
            alpha=self.alpha,
            every=self.every,
            max_bytes=self.max_bytes,
            rank=trainer.global_rank,
            world_size=trainer.world_size,
        )

    def on_train_batch_start(self, trainer: Trainer, *_rest: Any) -> None:
        # Lightning has no public name for the loggers' step, which global_step need not equal.
        step = trainer.fit_loop.epoch_loop._batches_that_stepped
        interval = trainer.log_every_n_steps  # type: ignore[attr-defined]
        logged = bool(interval) and (step + 1) % interval == 0
        logged = logged and not trainer.fit_loop._should_accumulate()
        watched = self.recorder.step(
            self._module, step, trainer.current_epoch, logged=logged, backward_inside=True
        )
        self._recording = self._open_step.enter_context(watched)

    def on_train_batch_end(self, trainer: Trainer, *_rest: Any) -> None:
        self._open_step.close()
        if self._recording and self._to_wandb:
            trainer.strategy.barrier()  # every rank's file is written
            self._upload(trainer)

    def on_train_epoch_end(self, *_rest: Any) -> None:
        self._abandon_step()  # a module can end its epoch just as a batch starts

    def on_train_end(self, *_rest: Any) -> None:
        self.recorder.close()

    def on_exception(
        self, trainer: Trainer, _module: LightningModule, error: BaseException
    ) -> None:
        self._abandon_step()
        if isinstance(error, WrongObjective) and self._to_wandb:
            self._upload(trainer)  # the capture of the step that the guard objected to

    def _abandon_step(self) -> None:
        """Unhook the loss without a check, which would wait for ranks that may never come."""
        self._open_step.__exit__(InterruptedError, InterruptedError(), None)

    def _upload(self, trainer: Trainer) -> None:
        """W&B uploads only the files that it was told of, also in a later `wandb sync`."""
        if not trainer.is_global_zero:
            return
        folder = self.recorder.run_folder
        try:
            for path in sorted(set(folder.glob(f"{CAPTURE_FOLDER}/*.parquet")) - self._uploaded):
                self._uploaded.add(path)
                for logger in _wandb_loggers(trainer):
                    logger.experiment.save(str(path), base_path=folder, policy="now")
        except Exception as error:  # no recording is worth a training run
            message = f"dcell-audit could not hand a capture to W&B: {error}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)


def _wandb_loggers(trainer: Trainer) -> list[WandbLogger]:
    return [logger for logger in trainer.loggers if isinstance(logger, WandbLogger)]


def _run_folder(trainer: Trainer) -> Path:
    logger = trainer.logger
    if isinstance(logger, WandbLogger):
        return Path(logger.experiment.dir)  # the run folder's files/, which is all that W&B keeps
    return Path((logger and logger.log_dir) or trainer.default_root_dir)
