"""Runs that are known by their folder: Lightning's, and those with a config.yaml above `logs`."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from dcell_audit.core.errors import reading
from dcell_audit.runs.config import Config
from dcell_audit.runs.model import Content, Kind, RunFile
from dcell_audit.runs.trainer import Trainer

HPARAMS, _CONFIG = "hparams.yaml", "config.yaml"
_VERSION = re.compile(r"version_\d+")
_DEEPEST_SUB_DIR = 3


def is_logger_folder(folder: Path) -> bool:
    return bool(_VERSION.fullmatch(folder.name)) or (folder / HPARAMS).is_file()


def run_folder(log: Path) -> Path:
    # TensorBoardLogger's `sub_dir` lies between the version's folder and the log.
    for folder in log.parents[: 1 + _DEEPEST_SUB_DIR]:
        if _VERSION.fullmatch(folder.name):
            return folder
    under_logs = log.parent.name == "logs" and not is_logger_folder(log.parent)
    return log.parent.parent if under_logs else log.parent


def folder_id(log: Path) -> str:
    folder = run_folder(log)
    return f"{folder.parent.name}/{folder.name}" if is_logger_folder(folder) else folder.name


def folder_file(kind: Kind, log: Path, load: Content | Callable[[], Content]) -> RunFile:
    folder, config = run_folder(log), _folder_config(log)
    return RunFile(
        kind,
        log,
        load,
        id=folder_id(log),
        place=folder,
        checkpoint=Trainer.of(config).checkpoint if config else None,
        logs_loss=None,
        folder=folder,
    )


def with_folder_config(log: Path, content: Content) -> Content:
    if not (config := _folder_config(log)):
        return content
    parts = tuple(replace(part, configs=(config,)) for part in content.parts)
    return replace(content, parts=parts, files=(config.path,))


def _folder_config(log: Path) -> Config | None:
    folder = run_folder(log)
    for path in (log.parent / HPARAMS, folder / HPARAMS, folder / _CONFIG):
        if path.is_file() or path.is_symlink():
            with reading(path):
                return _read(path, path.stat().st_mtime_ns, path.stat().st_size)
    return None


@lru_cache(maxsize=4)  # each of a folder's logs asks for it, to be found and again to be read
def _read(path: Path, _changed: int, _size: int) -> Config:
    from dcell_audit.files.yaml_config import read_yaml

    return Config.of(read_yaml(path), path, whole=True)
