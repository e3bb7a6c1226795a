"""Runs that are known by their folder: those of Lightning's file loggers and of PEAL."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dcell_audit.core.errors import reading
from dcell_audit.group_dro.settings import read_group_dro_settings
from dcell_audit.runs.model import Content, Kind, Part
from dcell_audit.runs.settings import read_settings

_HPARAMS, _PEAL_CONFIG = "hparams.yaml", "config.yaml"


def is_logger_folder(folder: Path) -> bool:
    return bool(re.fullmatch(r"version_\d+", folder.name)) or (folder / _HPARAMS).is_file()


def folder_part(kind: Kind, log: Path, load: Callable[[], Content]) -> Part:
    folder = _run_folder(log)
    run_id = f"{folder.parent.name}/{folder.name}" if is_logger_folder(folder) else folder.name
    return Part(kind, log, load, id=run_id, place=folder, trained=None, folder=folder)


def with_folder_config(log: Path, content: Content) -> Content:
    folder = _run_folder(log)
    for path in (folder / _HPARAMS, folder / _PEAL_CONFIG):
        if not path.is_file():
            continue
        from dcell_audit.runs.yaml_config import read_yaml

        with reading(path):
            config = read_yaml(path)
            if group_dro := read_group_dro_settings(config):
                return replace(content, group_dro=group_dro, files=(path,))
            return replace(content, settings=read_settings(config, None, whole=True), files=(path,))
    return content


def _run_folder(log: Path) -> Path:
    in_peal_layout = log.parent.name == "logs" and not is_logger_folder(log.parent)
    return log.parent.parent if in_peal_layout else log.parent
