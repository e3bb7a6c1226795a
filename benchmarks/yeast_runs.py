"""The yeast-sized inputs of the replay benchmarks. Each is made once and then kept."""

import os
import shutil
import subprocess
import sys

import pandas as pd
import torch
from measure import ROOT

_TRAIN = (
    "--regime legacy --declare mean --precision bf16-mixed --yeast-sized --problem-seed 7 "
    "--train 6000 --val 33231 --batch-size 600 --epochs 1 --logger csv"
)
_EPOCH_STEPS, _RANKS, _BATCHES_PER_RANK = 3000, 4, 14
_OTHER_RANKS = 1.02  # their BatchNorm statistics move the validation losses, unlike a replay
RUNS, CHECKPOINTS = 20, 3


def trained(work):
    """A run of ten steps with torchcell's trainer, beside its `val.csv`. Takes a few minutes."""
    folder = work / "yeast"
    if not (folder / "val.csv").exists():
        shutil.rmtree(folder, ignore_errors=True)
        trainer = [sys.executable, ROOT / "fixtures/scripts/make_dcell_run.py", folder, "yeast"]
        subprocess.run([*trainer, *_TRAIN.split()], check=True, stdout=sys.stderr)
    return folder


def stretched(work, name, epochs, optimizer=True):
    """The trained run, relabelled as a long one on four ranks with a checkpoint after each epoch.

    Real training would take hours. The weights repeat, but an audit has to replay each step, and
    as with the real runs, that cannot tell legacy from mean.
    """
    if (folder := work / name).exists():
        return folder
    source = next(trained(work).rglob("last.ckpt"))
    shutil.rmtree(draft := work / "draft", ignore_errors=True)
    (saved := draft / "version_0/checkpoints").mkdir(parents=True)
    config = (source.parents[1] / "hparams.yaml").read_text()
    (saved.parent / "hparams.yaml").write_text(config.replace("devices: 1", f"devices: {_RANKS}"))
    content = torch.load(source, weights_only=False)
    if not optimizer:
        del content["optimizer_states"]
    rows, history = pd.read_csv(source.parents[1] / "metrics.csv"), []
    rows[rows.filter(regex="^val/.*(loss|/MSE)$").columns] *= _OTHER_RANKS
    rows[rows.filter(regex="^val/.*RMSE$").columns] *= _OTHER_RANKS**0.5
    for epoch in range(epochs):
        steps = (epoch + 1) * _EPOCH_STEPS
        _set_progress(content, epoch, steps)
        torch.save(content, saved / f"epoch={epoch}-step={steps}.ckpt")
        history.append(rows.assign(epoch=epoch, step=steps - 1))
    pd.concat(history).to_csv(saved.parent / "metrics.csv", index=False)
    return draft.rename(folder)


def archive(work):
    """Runs whose checkpoints are hard links to the same files, which spares 15 GB of disk."""
    one = stretched(work, "yeast-long", CHECKPOINTS)
    shutil.rmtree(folder := work / "yeast-archive", ignore_errors=True)
    for number in range(RUNS):
        shutil.copytree(one, folder / f"run{number}", copy_function=os.link)
    return folder


def _set_progress(content, epoch, steps):
    content["epoch"], content["global_step"] = epoch, steps
    loop = content["loops"]["fit_loop"]
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = steps
    loop["epoch_progress"]["current"].update(ready=epoch + 1, processed=epoch + 1)
    loop["epoch_loop.batch_progress"]["total"]["ready"] = steps
    loop["epoch_loop.val_loop.batch_progress"]["current"]["ready"] = _BATCHES_PER_RANK
    for optimizer in content.get("optimizer_states", []):
        for moments in optimizer["state"].values():
            moments["step"].fill_(steps)
