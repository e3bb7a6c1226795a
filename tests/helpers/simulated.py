"""Runs trained by the simulation in calibration/, and the same model in plain torch."""

import shutil
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import yaml
from torch.nn import functional

from calibration.problem import make_problem
from calibration.scenario import Scenario
from calibration.simulate import simulate

from helpers import literal, logs

_KEPT = TemporaryDirectory()


def scenario(regime, **changes):
    """About the least that the training state can decide."""
    usual = {"genes": 300, "steps": 2000, "batch_size": 32, "ranks": 2, "signal": 0.1}
    return Scenario(7, regime, **usual | changes)


@cache
def trained(scenario):
    """The folder of the run's samples and checkpoints. Tests share it, so they must not edit it."""
    simulate(scenario, folder := Path(_KEPT.name, str(hash(scenario))))
    return folder


def last_checkpoint(scenario):
    return trained(scenario) / f"step={scenario.first_step + scenario.steps}.ckpt"


def torch_terms(state, problem, deleted, batch_size=None):
    """Each term's outputs, and all heads. With `batch_size`, BatchNorm is in training mode."""
    outputs, heads = {}, []
    for term in reversed(range(len(problem.units))):
        own = {
            name.removeprefix(prefix): values
            for prefix in (f"model.subsystems.{term}.", f"model.linear_heads.{term}.")
            for name, values in state.items()
            if name.startswith(prefix)
        }
        hit = torch.tensor((deleted[:, :, None] == problem.genes[term]).any(1))
        genes = (~hit).float() if hit.numel() else torch.zeros(len(deleted), 1)
        x = torch.cat([*(outputs[child] for child in problem.children[term]), genes], 1)
        z = functional.linear(x, own["linear.weight"], own["linear.bias"])
        running = [None if batch_size else own[f"batch_norm.running_{k}"] for k in ("mean", "var")]
        norm = *running, own["batch_norm.weight"], own["batch_norm.bias"], bool(batch_size)
        batches = z.split(batch_size or len(z))
        outputs[term] = torch.cat([functional.batch_norm(b, *norm) for b in batches]).tanh()
        heads.append(functional.linear(outputs[term], own["weight"], own["bias"])[:, 0])
    return outputs, torch.stack(heads[::-1])


def write_run(folder, scenario, declared, first_logged=0, **settings):
    """A Lightning folder with the run's last checkpoint and the log of its last validation."""
    folder = folder / "version_0"
    (folder / "checkpoints").mkdir(parents=True)
    path = shutil.copy(last_checkpoint(scenario), folder / "checkpoints" / "last.ckpt")
    saved, problem = torch.load(path, weights_only=False), make_problem(scenario)
    _, heads = torch_terms(saved["state_dict"], problem, problem.validation.deleted)
    target = torch.tensor(problem.validation.target)
    true = literal.validation_epoch(heads, target, 0, scenario.batch_size, scenario.ranks)
    # The other ranks' BatchNorm statistics move the logged values, as in a real run.
    primary = true["primary"] * 1.01
    auxiliary = true["sum" if scenario.regime.startswith("sum") else "mean"] * 1.01

    def row(stage, step):
        values = {"loss": primary + 0.3 * auxiliary, "primary_loss": primary}
        values["auxiliary_loss"] = auxiliary
        place = {"epoch": step // scenario.steps_per_epoch, "step": step}
        return place | {f"{stage}/{name}": value for name, value in values.items()}

    last = saved["global_step"] - 1
    rows = [row("train", step) for step in range(first_logged + 49, last + 1, 50)]
    logs.write_csv(folder / "metrics.csv", [*rows, row("val", last)])
    config = logs.config(declared, devices=scenario.ranks, precision="32-true") | settings
    (folder / "hparams.yaml").write_text(yaml.safe_dump(config))
    return Path(path)
