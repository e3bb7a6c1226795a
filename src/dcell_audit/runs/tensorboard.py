"""TensorBoard event files, of Lightning's logger and of PEAL."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from dcell_audit.runs.framing import BrokenLog, event_records
from dcell_audit.runs.history import History, Series
from dcell_audit.runs.logger_folder import folder_part, with_folder_config
from dcell_audit.runs.metrics import TERMS, TRAINER_STEP, canonical
from dcell_audit.runs.model import Content, Part, Problem

_FLOAT_TYPES = {1: "<f4", 2: "<f8"}  # TensorFlow's DT_FLOAT and DT_DOUBLE


@cache
def _event_class() -> Any:
    from dcell_audit.runs.protos import message_classes

    return message_classes(
        {
            "Event": {"time": (1, "double"), "step": (2, "int64"), "summary": (5, "Summary")},
            "Summary": {"value": (1, "Value[]")},
            "Value": {"tag": (1, "string"), "number": (2, "float"), "tensor": (8, "Tensor")},
            "Tensor": {
                "dtype": (1, "int32"),
                "content": (4, "bytes"),
                "floats": (5, "float[]"),
                "doubles": (6, "double[]"),
            },
        },
    )["Event"]


def claims(path: Path) -> bool:
    return ".tfevents." in path.name and not path.name.endswith(".profile-empty")


def fallback_id(path: Path) -> str:
    return path.parent.name


def scan(path: Path) -> list[Part]:
    stamp = re.search(r"tfevents\.(\d+)", path.name)
    part = folder_part("tensorboard", path, partial(load, path))
    return [replace(part, started=int(stamp[1]) if stamp else None)]


def load(path: Path) -> Content:
    columns: dict[str, tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
    first = event = None
    problems: list[Problem] = []
    try:
        for event in map(_event_class().FromString, event_records(path)):
            first = first or event
            for value in event.summary.value:
                if name := canonical(value.tag):
                    number = value.number or _unusual_number(value)
                    if number is not None:
                        steps, values = columns[name]
                        steps.append(event.step)
                        values.append(number)
    except BrokenLog as broken:
        problems.append(broken.problem(path))
    if first is None or event is None:
        problems = problems or [Problem("log-cut", path, "is empty")]
        return with_folder_config(path, Content(problems=tuple(problems)))
    terms = columns.pop(TERMS, ([], [np.nan]))[1][-1]
    history = History(
        {name: Series.exact(*column).sorted() for name, column in columns.items()},
        TRAINER_STEP,
        started=first.time or None,
        seconds=event.time - first.time,
        terms=int(terms) if np.isfinite(terms) else None,
    )
    return with_folder_config(path, Content(history, problems=tuple(problems)))


def _unusual_number(value: Any) -> float | None:
    """Zero, or a scalar in the tensor form that TensorFlow 2 writes. None for images and such."""
    if value.HasField("number"):
        return float(value.number)
    tensor = value.tensor
    if tensor.dtype not in _FLOAT_TYPES:
        return None
    numbers = [*tensor.floats, *tensor.doubles]
    numbers += np.frombuffer(tensor.content, _FLOAT_TYPES[tensor.dtype]).tolist()
    return numbers[0] if len(numbers) == 1 else None
