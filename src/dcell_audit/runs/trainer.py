"""What a config says about the trainer, whatever the model."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Self, TypeVar

from dcell_audit.runs.config import Config, count

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = TypeVar("Settings", bound="DataclassInstance")

_BATCH_SIZE = ("val_batch_size", "data_module.batch_size", "batch_size_per_gpu", "batch_size")
_DEVICES = ("trainer.devices", "devices")
_NODES = ("trainer.num_nodes", "num_nodes")
_PRECISION = ("trainer.precision", "precision")
_ACCELERATOR = ("trainer.accelerator", "accelerator")
_CHECKPOINT = ("checkpoint_path", "ckpt_path", "resume_from_checkpoint")
TRAINER_KEYS = _BATCH_SIZE + _DEVICES + _NODES + _PRECISION + _ACCELERATOR + _CHECKPOINT

_WEIGHTS = re.compile(r"(\.(ckpt|pt|pth|bin|safetensors)|\w:(v\d+|best|latest|last))$")
_ON_GPU = {"gpu": True, "cuda": True, "cpu": False, "mps": False}


@dataclass(frozen=True)
class Trainer:
    """None stands for what the config does not say."""

    batch_size: int | None = None
    devices: int | None = None  # on each node
    ranks: int | None = None
    precision: str | None = None
    on_gpu: bool | None = None
    checkpoint: str | None = None  # whose weights the run began from

    @classmethod
    def of(cls, config: Config) -> Self:
        devices = config.get(_DEVICES, _devices)
        on_gpu = _ON_GPU.get(config.get(_ACCELERATOR, str.lower) or "")
        if on_gpu is None and (devices or 1) > 1 and "batch_size_per_gpu" in config.entries:
            on_gpu = True
        return cls(
            batch_size=config.get(_BATCH_SIZE, count) or None,
            devices=devices,
            ranks=devices * (config.get(_NODES, count) or 1) if devices else None,
            precision=config.get(_PRECISION, str.lower),
            on_gpu=on_gpu,
            checkpoint=next(filter(None, config.values(_CHECKPOINT, _checkpoint_file)), None),
        )


def first_known(kind: type[Settings], sources: Iterable[Settings]) -> Settings:
    """Each setting from the first source that gives it."""
    sources = list(sources)
    known = {
        field.name: value
        for source in reversed(sources)
        for field in fields(kind)
        if (value := getattr(source, field.name)) is not None
    }
    return kind(**known)


def _devices(text: str) -> int | None:
    is_list = text.startswith("[") or re.fullmatch(r"(\d+, ?)+([1-9]\d*)?", text)
    return len(re.findall(r"\d+", text)) if is_list else count(text)


def _checkpoint_file(text: str) -> str | None:
    """Some configs use the same keys for the folder that checkpoints are saved in."""
    return text if _WEIGHTS.search(text) else None
