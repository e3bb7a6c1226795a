"""A synced W&B folder that has lost its `.wandb` file: its config still speaks."""

from pathlib import Path

from dcell_audit.runs.model import Content, Part
from dcell_audit.runs.settings import read_settings
from dcell_audit.runs.wandb_log import RUN_FOLDER


def claims(path: Path) -> bool:
    if path.parts[-2:] != ("files", "config.yaml"):
        return False
    return bool(RUN_FOLDER.fullmatch(path.parents[1].name)) and not any(
        path.parents[1].glob("*.wandb")
    )


def fallback_id(path: Path) -> str:
    return RUN_FOLDER.sub(r"\1", path.parents[1].name)


def scan(path: Path) -> list[Part]:
    from dcell_audit.runs.yaml_config import read_yaml

    # W&B wraps each top-level entry in "value".
    config = {key.replace(".value", "", 1): value for key, value in read_yaml(path).items()}
    content = Content(settings=read_settings(config, None, whole=True))
    return [Part("row", path, content, id=fallback_id(path), trained=None)]
