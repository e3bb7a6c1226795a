"""The real W&B client uploads to a server on loopback."""

import subprocess
import sys
from pathlib import Path

import pytest
import wandb
from lightning.pytorch.loggers import CSVLogger, WandbLogger

from helpers.train import train
from helpers.wandb_uploads import upload_server

NAMES = [f"dcell-captures/train-step-{step:09d}-rank-0.parquet" for step in (2, 5, 11)]


@pytest.mark.parametrize(
    ("offline", "first_logger"), [(True, True), (False, True), (True, False)], ids=str
)
def test_every_capture_is_uploaded(tmp_path, monkeypatch, offline, first_logger):
    with upload_server() as (address, received):
        settings = {"BASE_URL": address, "API_KEY": "0" * 40, "ERROR_REPORTING": "false"}
        settings |= dict.fromkeys(["CONFIG_DIR", "CACHE_DIR", "DATA_DIR"], str(tmp_path))
        for name, value in (settings | {"MODE": "offline" if offline else "online"}).items():
            monkeypatch.setenv(f"WANDB_{name}", value)
        wandb.teardown()  # or it would keep an earlier test's settings
        loggers = [WandbLogger(save_dir=tmp_path, offline=offline), CSVLogger(tmp_path)]
        try:
            train(tmp_path, "mean", logger=loggers[:: 1 if first_logger else -1], max_epochs=1)
            files = Path(wandb.run.dir)
        finally:
            wandb.finish()
            wandb.teardown()
        if offline:
            monkeypatch.delenv("WANDB_MODE")
            command = [sys.executable, "-m", "wandb", "sync", files.parent]
            subprocess.run(command, check=True, timeout=300, stdin=subprocess.DEVNULL)
    captures = {name: data for name, data in received.items() if "dcell-captures" in name}
    assert captures == {name: (files / name).read_bytes() for name in NAMES}
