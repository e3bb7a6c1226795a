"""The records of a `.wandb` file, as far as an audit reads them."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from dcell_audit.files.framing import wandb_records
from dcell_audit.files.nested import flatten


@cache
def messages() -> dict[str, Any]:
    from dcell_audit.files.protos import message_classes

    item = {"key": (1, "string"), "nested_key": (2, "string[]"), "value_json": (16, "bytes")}
    return message_classes(
        {
            "Record": {
                "history": (2, "History"),
                "output": (4, "Output"),
                "config": (5, "Config"),
                "output_raw": (13, "Output"),
                "run": (17, "Run"),
                "exit": (18, "Exit"),
                "environment": (26, "Environment"),
            },
            "History": {"item": (1, "bytes[]"), "step": (2, "Step")},
            "Value": {**item, "integer": (5, "sint64"), "number": (6, "double")},
            "Step": {"num": (1, "int64")},
            "Output": {"stream": (1, "int32"), "text": (3, "bytes")},
            "Config": {"update": (1, "Entry[]"), "remove": (2, "Entry[]")},
            "Entry": item,
            "Run": {
                "run_id": (1, "string"),
                "project": (3, "string"),
                "config": (4, "Config"),
                "group": (6, "string"),
                "name": (8, "string"),
                "start_time": (17, "Time"),
                "git": (21, "Git"),
                "branch_point": (23, "BranchPoint"),
            },
            "Time": {"seconds": (1, "int64")},
            "Git": {"commit": (2, "string")},
            "BranchPoint": {"run": (1, "string")},
            "Exit": {"code": (1, "int32"), "runtime": (2, "int32")},
            "Environment": {"git": (9, "Git"), "slurm": (27, "Pair[]")},
            "Pair": {"key": (1, "string"), "value": (2, "string")},
        },
    )


def records(path: Path) -> Iterator[Any]:
    return map(messages()["Record"].FromString, wandb_records(path))


def key_of(item: Any) -> str:
    return item.key or ".".join(item.nested_key)


def update_config(config: dict[str, Any], change: Any, wanted: Callable[[str], bool]) -> bool:
    """Apply a config record, keeping the `wanted` keys.

    Returns whether it held anything but W&B's own notes.
    """
    removed, updated = (
        [item for item in items if not key_of(item).startswith("_wandb")]
        for items in (change.remove, change.update)
    )
    keys = {key_of(item) for item in removed + updated}
    sections = tuple(f"{key}." for key in keys)
    for replaced in [old for old in config if old in keys or old.startswith(sections)]:
        del config[replaced]
    for item in updated:
        entries = flatten({key_of(item): json.loads(item.value_json or b"null")})
        config.update((k, v) for k, v in entries.items() if wanted(k) or _may_be_section(v))
    return bool(keys)


def _may_be_section(value: object) -> bool:
    return isinstance(value, str) and value.startswith("{")
