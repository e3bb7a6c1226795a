"""Train a toy DCell under real Lightning: train.py FOLDER RUNS-AS-JSON."""

import json
import os
import signal
import sys
import warnings
from pathlib import Path

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from torch import distributed, nn

from dcell_audit import WrongObjective
from dcell_audit.capture.lightning import CaptureLoss

from helpers import logs
from helpers.objectives import Loss, arguments
from helpers.processes import run_script


class Task(lightning.LightningModule):
    """`regime` may be a list with one entry for each rank. `turns` maps steps to new regimes."""

    def __init__(self, regime, sync=True, killed_at=None, manual=False, turns=()):
        super().__init__()
        self.model = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 5)
        )
        self.loss_func, self.sync, self.killed_at = Loss(regime), sync, killed_at
        self.turns = {"0": regime, **dict(turns)}
        self.automatic_optimization = not manual

    def training_step(self, batch, _index):
        if self.global_step == self.killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        if regime := self.turns.get(str(self.global_step)):
            self.loss_func.regime = regime if isinstance(regime, str) else regime[self.global_rank]
        given = arguments(self.model(batch[0]).T, batch[1])
        bypassed = self.loss_func.regime == "bypassed"
        loss, parts = (Loss("mean") if bypassed else self.loss_func)(*given)
        values = {f"train/{name}": value for name, value in {"loss": loss, **parts}.items()}
        self.log_dict(values, sync_dist=self.sync)
        if not self.automatic_optimization:
            self.manual_backward(loss / 2)
            self.optimizers().step()
            self.optimizers().zero_grad()
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def fit(folder, task, capture=None, version=None, scaler=False, **options):
    """`capture` holds the arguments of CaptureLoss, or is False for none."""
    x = torch.randn(200, 4)
    loader = torch.utils.data.DataLoader(list(zip(x, x.sum(1), strict=True)), 12, shuffle=True)
    logger = CSVLogger(folder, name="toy", version=version, flush_logs_every_n_steps=1)
    logger.log_hyperparams(logs.config("mean", devices=options.get("devices", 1)))
    if scaler:  # on a CPU, precision="16-mixed" would fall back to bfloat16
        options["plugins"] = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    callback = None if capture is False else CaptureLoss(**capture or {})
    lightning.Trainer(
        **{"max_epochs": 3, "log_every_n_steps": 3, "logger": logger, **options},
        accelerator="cpu",
        callbacks=callback,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(task, loader)
    return callback


def train(folder, regime, task=(), **options):
    """The trained weights, and the last step that the guard confirmed."""
    torch.manual_seed(0)
    task = Task(regime, **dict(task))
    callback = fit(folder, task, **options)
    return task.state_dict(), callback and callback.recorder.checked_step


def train_apart(folder, runs):
    return run_script("train.py", folder, json.dumps(runs))


def outcome(folder, caught=True, **options):
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            weights, checked_step = train(folder, **options)
            result = {"checked": checked_step, "weights": [w.tolist() for w in weights.values()]}
        except WrongObjective as error:
            if not caught:
                raise
            result = {"found": error.found, "step": error.step, "message": str(error)}
    messages = [str(warning.message) for warning in warned]
    return result | {"warnings": [message for message in messages if "dcell-audit" in message]}


def main(folder, runs):
    """Each rank trains every run, and notes how it ended."""
    ends = {name: outcome(folder / run.pop("folder", name), **run) for name, run in runs.items()}
    rank = distributed.get_rank() if distributed.is_initialized() else 0
    (folder / f"rank-{rank}.json").write_text(json.dumps(ends))
    if distributed.is_initialized():
        distributed.barrier()
    # Python's own exit can end gloo's threads while they free tensors, which aborts the process.
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
