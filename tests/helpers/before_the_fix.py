"""torchcell's own trainer and models, put back as they were before the fix.

As a script, it trains each model on two ranks: before_the_fix.py FOLDER.
"""

import json
import os
import sys
from pathlib import Path

import lightning
import problems
import torch
import upstream
from lightning.pytorch.loggers import CSVLogger

from dcell_audit import WrongObjective
from dcell_audit.capture.lightning import CaptureLoss

from helpers import logs
from helpers.torchcell_training import data_loaders, regression_task

FixedLoss = upstream.torchcell("losses.dcell").DCellLoss
MODELS = {"DCell": "models.dcell", "DCellOpt": "models.dcell_opt"}


class OldLoss(FixedLoss):
    """It looks for the root by value, and checks no shapes."""

    def __init__(self, columns=True):
        super().__init__(aux_reduction="mean")
        if columns:  # the trainer gave [B, 1] predictions and targets
            self.register_forward_pre_hook(lambda _, a: (a[0][:, None], a[1], a[2][:, None]))

    def forward(self, predictions, outputs, target):
        heads = [head for key, head in outputs["linear_outputs"].items() if key != "GO:ROOT"]
        errors = [self.criterion(head, target) for head in heads if not head.equal(predictions)]
        primary, auxiliary = self.criterion(predictions, target), torch.stack(errors).mean()
        parts = {"primary_loss": primary.detach(), "auxiliary_loss": auxiliary.detach()}
        return primary + self.alpha * auxiliary, parts


def forget_root_key(_model, _inputs, result):
    del result[1]["root_key"]


def train(folder, model, loss, callbacks, **options):
    torch.manual_seed(0)
    problem = problems.small(1, 96, 16)
    graph = problem.cell_graph()
    network = getattr(upstream.torchcell(MODELS[model]), model)(graph)
    if isinstance(loss, OldLoss):
        network.register_forward_hook(forget_root_key)
    task = regression_task(network, graph, loss, clip_grad_norm=True)
    loaders = data_loaders(problem, graph)
    logger = CSVLogger(folder)
    logger.log_hyperparams(logs.config("mean", devices=options.get("devices", 1)))
    options |= {"max_epochs": 1, "log_every_n_steps": 3, "enable_checkpointing": False}
    trainer = lightning.Trainer(accelerator="cpu", logger=logger, callbacks=callbacks, **options)
    trainer.fit(task, *loaders)
    return task.model.state_dict()


def main(folder):
    ends = {}
    for model in MODELS:
        for columns in (True, False):
            name, guard = f"{model}, columns={columns}", CaptureLoss(expect="mean")
            options = {"devices": 2, "strategy": "ddp", "precision": "bf16-mixed"}
            try:
                train(folder, model, OldLoss(columns), [guard], **options)
                ends[name] = f"checked step {guard.recorder.checked_step}"
            except WrongObjective as error:
                ends[name] = f"{error.found} at step {error.step}"
    (folder / f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(ends))
    torch.distributed.barrier()
    os._exit(0)  # as in helpers/train.py


if __name__ == "__main__":
    main(Path(sys.argv[1]))
