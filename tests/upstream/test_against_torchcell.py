import lightning
import problems
import pytest
import torch
import upstream
import wandb
from lightning.pytorch.loggers import CSVLogger, WandbLogger
from literal_losses import Witnessed

import dcell_audit
from dcell_audit.capture.lightning import CaptureLoss

from helpers import logs, network
from helpers.fixtures import only
from helpers.torchcell_training import BATCH_SIZE, data_loaders, regression_task

TorchcellLoss = upstream.torchcell("losses.dcell").DCellLoss


class Adapted(dcell_audit.DCellLoss, TorchcellLoss):
    """As in docs/losses.md."""


@pytest.mark.parametrize("reduction", ["sum", "mean"])
@pytest.mark.parametrize("shape", [(), (1,), (17,), (5, 1), (5, 3)])
@pytest.mark.parametrize("terms", [1, 2, 30])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_values_and_gradients(reduction, shape, terms, dtype):
    torch.manual_seed(0)
    heads = {f"GO:{t}": torch.randn(shape, dtype=dtype, requires_grad=True) for t in range(terms)}
    outputs = {"linear_outputs": {**heads, "GO:ROOT": heads["GO:0"]}, "root_key": "GO:0"}
    target = torch.randn(shape, dtype=torch.promote_types(dtype, torch.float32))
    results = []
    for kind in (TorchcellLoss, dcell_audit.DCellLoss):
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            total, parts = kind(0.4, aux_reduction=reduction)(heads["GO:0"], outputs, target)
        gradients = torch.autograd.grad(total, list(heads.values()))
        results.append((total, {name: float(part) for name, part in parts.items()}, gradients))
    torch.testing.assert_close(*results, rtol=1e-2 if dtype == torch.bfloat16 else 1e-6, atol=1e-6)


def train(loss, logger, callbacks=(), only_validate=None, **options):
    torch.manual_seed(0)
    problem = problems.small(1, 96, 40)
    graph = problem.cell_graph()
    model = upstream.torchcell("models.dcell").DCell(graph)
    task = regression_task(model, graph, loss, batch_size=BATCH_SIZE)
    loaders = data_loaders(problem, graph)
    options = {"max_epochs": 2, "log_every_n_steps": 3, "accelerator": "cpu", **options}
    trainer = lightning.Trainer(logger=logger, callbacks=list(callbacks), **options)
    if only_validate:
        task.strict_loading = False  # training adds a stray parameter, model.dummy
        trainer.validate(task, loaders[1], ckpt_path=only_validate, weights_only=False)
    else:
        trainer.fit(task, *loaders)
    deleted, target = zip(*problem.val, strict=True)
    return deleted, torch.tensor(target)


@pytest.mark.parametrize(
    "options", [{}, {"val_check_interval": 4}, {"check_val_every_n_epoch": 2}], ids=str
)
def test_the_adapted_loss_trains_under_torchcells_trainer(tmp_path, options):
    logger = CSVLogger(tmp_path)
    logger.log_hyperparams(logs.config("sum"))
    samples = train(Adapted(aux_reduction="sum"), logger, **options)
    run = only(
        dcell_audit.audit(tmp_path, data=network.write_samples(tmp_path / "v.csv", *samples))
    )
    assert (run.status, run.basis, run.regimes) == ("unaffected", "recomputed", ("sum",))


def test_captures_land_in_a_wandb_run_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    logger = WandbLogger(save_dir=tmp_path, offline=True, config=logs.config("mean"))
    train(Witnessed("legacy", 0.3), logger, [CaptureLoss()], precision="bf16-mixed")
    wandb.finish()
    run = only(dcell_audit.audit(tmp_path))
    assert (run.status, run.basis, run.regimes) == ("affected", "recomputed", ("legacy",))
    assert {row.step for row in run.comparisons} == {2, 5, 11}


def test_a_run_that_only_validates(tmp_path):
    samples = train(Witnessed("legacy", 0.3), CSVLogger(tmp_path, "fit"))
    (checkpoint,) = tmp_path.rglob("*.ckpt")
    logger = CSVLogger(tmp_path, "check")
    logger.log_hyperparams(logs.config("mean"))
    train(Witnessed("legacy", 0.3), logger, only_validate=checkpoint)
    table = network.write_samples(tmp_path / "v.csv", *samples)
    run = only(dcell_audit.audit("check", data=table, checkpoints=checkpoint))
    assert (run.status, run.basis) == ("affected", "recomputed")
