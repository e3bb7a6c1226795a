"""Train a toy DCell under real Lightning: train.py FOLDER REGIME OPTIONS-AS-JSON."""

import json
import os
import signal
import sys

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch import nn

from dcell_audit.capture.lightning import CaptureLoss

from helpers import literal, logs


class Loss(nn.Module):
    def __init__(self, regime):
        super().__init__()
        self.regime = regime

    def forward(self, predictions, outputs, target):
        heads = [head for key, head in outputs["linear_outputs"].items() if key != "GO:ROOT"]
        primary = ((predictions - target) ** 2).mean()
        auxiliary = literal.auxiliary(heads, target, 0, self.regime)
        return primary + 0.3 * auxiliary, {"primary_loss": primary, "auxiliary_loss": auxiliary}


class Task(lightning.LightningModule):
    def __init__(self, regime, sync, killed_at):
        super().__init__()
        self.model = nn.Sequential(
            nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 5)
        )
        self.loss_func, self.sync, self.killed_at = Loss(regime), sync, killed_at

    def training_step(self, batch, _index):
        if self.global_step == self.killed_at:
            os.kill(os.getpid(), signal.SIGKILL)
        heads = {f"GO:{term}": head for term, head in enumerate(self.model(batch[0]).T)}
        outputs = {"linear_outputs": {**heads, "GO:ROOT": heads["GO:0"]}, "root_key": "GO:0"}
        loss, parts = self.loss_func(heads["GO:0"], outputs, batch[1])
        values = {f"train/{name}": value for name, value in {"loss": loss, **parts}.items()}
        self.log_dict(values, sync_dist=self.sync)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def train(folder, regime, capture=True, sync=True, killed_at=None, **options):
    torch.manual_seed(0)
    x = torch.randn(200, 4)
    loader = torch.utils.data.DataLoader(list(zip(x, x.sum(1), strict=True)), 12, shuffle=True)
    logger = CSVLogger(folder, name=regime, flush_logs_every_n_steps=1)
    logger.log_hyperparams(logs.config("mean", devices=options.get("devices", 1)))
    task = Task(regime, sync, killed_at)
    lightning.Trainer(
        accelerator="cpu",
        logger=logger,
        callbacks=[CaptureLoss()] * capture,
        max_epochs=3,
        log_every_n_steps=3,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    ).fit(task, loader)
    return task.state_dict()


if __name__ == "__main__":
    train(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
