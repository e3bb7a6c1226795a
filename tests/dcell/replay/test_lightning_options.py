"""Replay what real Lightning did under its ordinary options."""

import lightning
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

from dcell_audit import audit

from helpers import literal, logs
from helpers.fixtures import only, rules
from helpers.network import Network, write_samples

pytestmark = pytest.mark.filterwarnings("ignore")
BATCH = 8


class Task(lightning.LightningModule):
    def __init__(self, regime, by_epoch=False, primary_broadcast=False):
        super().__init__()
        self.model = Network(0, strata=(1, 2, 3)).requires_grad_().train()
        self.samples = self.model.samples(44)
        self.regime, self.by_epoch, self.primary_broadcast = regime, by_epoch, primary_broadcast

    def step(self, stage, rows):
        heads = self.model.heads([self.samples[0][row] for row in rows])
        target, root = self.samples[1][rows], heads[self.model.root]
        mse = ((root - target) ** 2).mean()
        primary = ((root[:, None] - target) ** 2).mean() if self.primary_broadcast else mse
        auxiliary = literal.auxiliary(heads, target, self.model.root, self.regime)
        values = {"loss": primary + 0.3 * auxiliary, "primary_loss": primary}
        values |= {"auxiliary_loss": auxiliary, "gene_interaction/MSE": mse}
        self.log_dict({f"{stage}/{k}": v for k, v in values.items()}, batch_size=len(rows))
        return values["loss"]

    def training_step(self, rows, _index):
        return self.step("train", rows)

    def validation_step(self, rows, _index, dataloader_idx=0):
        self.step("val", rows)
        if self.by_epoch:
            self.log("step", float(self.current_epoch), batch_size=len(rows))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["hyper_parameters"] = {"cell_graph": self.model.graph(), "batch_size": BATCH}


def loader(rows=44, **options):
    return torch.utils.data.DataLoader(range(rows), BATCH, **options)


def new_trainer(logger, devices=1, **options):
    logger.log_hyperparams(logs.config("mean", devices=devices, accelerator="cpu"))
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(logger=logger, max_epochs=2, log_every_n_steps=2, **quiet, **options)


def audited(folder, task):
    return only(audit(folder / "logs", data=write_samples(folder / "val.csv", *task.samples)))


OPTIONS = {
    "prefix": {"logger": lambda: CSVLogger("logs", prefix="fold0")},
    "sub_dir": {"logger": lambda: TensorBoardLogger("logs", sub_dir="tb", prefix="a")},
    "two loaders": {"val": [loader(20), loader()]},
    "drop_last": {"val": loader(drop_last=True)},
    "epochs as steps": {"by_epoch": True},
    "limit_val_batches": {"trainer": {"limit_val_batches": 0.5}},
    "limit on auto devices": {"trainer": {"limit_val_batches": 3, "devices": "auto"}},
    "overfit_batches": {"trainer": {"overfit_batches": 2}},
    "mid-epoch": {"trainer": {"val_check_interval": 4}},
    "saved after the fit": {"trainer": {"enable_checkpointing": False}, "save": True},
}


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize(("regime", "status"), [("legacy", "affected"), ("mean", "unaffected")])
def test_an_option(tmp_path, option, regime, status):
    given = OPTIONS[option]
    task, logger = (
        Task(regime, given.get("by_epoch")),
        given.get("logger", lambda: CSVLogger("logs"))(),
    )
    trainer = new_trainer(logger, **given.get("trainer", {}))
    trainer.fit(task, loader(), given.get("val", loader()))
    if given.get("save"):
        trainer.save_checkpoint(f"{logger.log_dir}/final.ckpt")
    run = audited(tmp_path, task)
    assert (run.status, run.basis, run.regimes) == (status, "recomputed", (regime,))
    assert {row.epoch for row in run.comparisons} == {1}


@pytest.mark.parametrize("same_trainer", [True, False])
def test_a_later_validate_is_no_part_and_no_best_epoch(tmp_path, same_trainer):
    task, trainer = Task("mean"), new_trainer(TensorBoardLogger("logs", version=0))
    trainer.fit(task, loader(), loader())
    before = audited(tmp_path, task)
    again = trainer if same_trainer else new_trainer(TensorBoardLogger("logs", version=0))
    again.validate(task, loader(), verbose=False)
    run = audited(tmp_path, task)
    assert (run.status, run.parts, run.scores) == ("unaffected", before.parts, before.scores)


def test_a_primary_loss_that_broadcast_is_named_and_the_samples_are_not_blamed(tmp_path):
    task = Task("mean", primary_broadcast=True)
    new_trainer(CSVLogger("logs")).fit(task, loader(), loader())
    assert rules(only(audit("logs")))[0] == "primary-not-mse"
    run = audited(tmp_path, task)
    assert (rules(run), run.basis) == (["primary-broadcast", "primary-not-mse"], "recomputed")
