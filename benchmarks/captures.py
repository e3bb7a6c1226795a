"""The share of training time that recording and checking take, under torchcell's trainer."""

import contextlib
import shutil
import sys
import time
from unittest import mock

import measure  # noqa: F401  It puts the fixtures' scripts on the path.

# isort: split
import fast_gather
import lightning
import problems
import upstream
from lightning.pytorch.loggers import CSVLogger
from torch_geometric.loader import DataLoader

from dcell_audit.capture.lightning import CaptureLoss
from dcell_audit.capture.loss_call import LossCall


def train(folder, problem, batch_size, epochs):
    """Seconds in all, and in the recorder. Timing it directly beats the noise between two runs."""
    graph, spent = problem.cell_graph(), []
    task = upstream.torchcell("trainers.int_dcell").RegressionTask(
        fast_gather.FastGatherDCell(graph),
        graph,
        {"type": "AdamW", "lr": 1e-3},
        {"type": "ReduceLROnPlateau"},
        loss_func=upstream.torchcell("losses.dcell").DCellLoss(aux_reduction="sum"),
        plot_every_n_epochs=10**6,
    )
    loaders = [
        DataLoader(fast_gather.as_graphs(graph, s), batch_size)
        for s in (problem.train, problem.val)
    ]

    def timed(function):
        def wrapper(*arguments):
            start = time.perf_counter()
            function(*arguments)
            spent.append(time.perf_counter() - start)

        return wrapper

    with contextlib.ExitStack() as patches:
        hooks = [(CaptureLoss, name) for name in vars(CaptureLoss) if name.startswith("on_")]
        hooks += [(LossCall, name) for name in ("__init__", "returned", "_keep_gradients")]
        for owner, name in hooks:
            patches.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        trainer = lightning.Trainer(
            accelerator="cpu",
            logger=CSVLogger(folder),
            callbacks=[CaptureLoss(expect="sum")],
            max_epochs=epochs,
            log_every_n_steps=10,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        start = time.perf_counter()
        trainer.fit(task, *loaders)
        return trainer.global_step, time.perf_counter() - start, sum(spent)


def run(work, _options):
    print("\n### Captures\n\n| Model | Steps | Training | Recording and checking | Share | Disk |")
    print("|---|---|---|---|---|---|")
    for name, problem, batch_size, epochs in [
        ("20 terms, B = 48", problems.small(0, 1500, 48), 48, 8),
        ("2,655 terms, B = 600", problems.yeast_sized(0, 12_000, 600), 600, 1),
    ]:
        shutil.rmtree(folder := work / "captures", ignore_errors=True)
        with contextlib.redirect_stdout(sys.stderr):
            steps, total, recording = train(folder, problem, batch_size, epochs)
        disk = sum(path.stat().st_size for path in folder.rglob("*.parquet")) / 1e6
        cells = (
            f"{total:.3g} s | {1000 * recording:.0f} ms | {recording / total:.2%} | {disk:.2g} MB"
        )
        print(f"| {name} | {steps} | {cells} |", flush=True)
