"""TensorBoard event files, of Lightning's logger and of PEAL."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from dcell_audit.files.framing import BrokenLog, event_records
from dcell_audit.runs.history import History, Series
from dcell_audit.runs.logger_folder import folder_part, with_folder_config
from dcell_audit.runs.metrics import TERMS, TRAINER_STEP, canonical
from dcell_audit.runs.model import Content, Part, Problem

_FLOAT_TYPES = {1: "<f4", 2: "<f8"}  # TensorFlow's DT_FLOAT and DT_DOUBLE
_BATCH_EVENTS = 1024
_LARGEST_SCALAR_EVENT = 1024
_EMPTY_TAG = b"\x2a\x04\x0a\x02\x0a\x00"  # an event whose summary has one value, tagged ""

Scalars = tuple[list[str], Sequence[int], Sequence[float]]  # tags, steps, values


@cache
def _messages() -> dict[str, Any]:
    from dcell_audit.files.protos import message_classes

    return message_classes(
        {
            "Event": {"time": (1, "double"), "step": (2, "int64"), "summary": (5, "Summary")},
            # The same fields as columns: parsing joined events then collects each in a list.
            "Events": {"step": (2, "int64[]"), "summary": (5, "Summaries")},
            "Summaries": {"value": (1, "Values")},
            "Values": {"tag": (1, "string[]"), "number": (2, "float[]")},
            "Summary": {"value": (1, "Value[]")},
            "Value": {"tag": (1, "string"), "number": (2, "float"), "tensor": (8, "Tensor")},
            "Tensor": {
                "dtype": (1, "int32"),
                "content": (4, "bytes"),
                "floats": (5, "float[]"),
                "doubles": (6, "double[]"),
            },
        },
    )


def claims(path: Path) -> bool:
    return ".tfevents." in path.name and not path.name.endswith(".profile-empty")


def fallback_id(path: Path) -> str:
    return path.parent.name


def scan(path: Path) -> list[Part]:
    stamp = re.search(r"tfevents\.(\d+)", path.name)
    part = folder_part("tensorboard", path, partial(load, path))
    return [replace(part, started=int(stamp[1]) if stamp else None)]


def load(path: Path) -> Content:
    problems: list[Problem] = []
    codes: dict[str, int] = defaultdict(count().__next__)
    tags, steps, values = array("i"), array("q"), array("d")
    times = []
    for records in _batches(path, problems):
        times += [_messages()["Event"].FromString(records[end]).time for end in (0, -1)]
        found = _plain_scalars(records) or _any_scalars(records)
        tags.extend(map(codes.__getitem__, found[0]))
        steps.extend(found[1])
        values.extend(found[2])
    if not times:
        problems = problems or [Problem("log-cut", path, "is empty")]
        return with_folder_config(path, Content(problems=tuple(problems)))

    logged, tag_codes = Series.exact(np.array(steps), np.array(values)), np.array(tags)
    series = {
        name: logged.take(np.flatnonzero(tag_codes == code)).sorted()
        for tag, code in codes.items()
        if (name := canonical(tag))
    }
    terms = series.pop(TERMS).value[-1] if TERMS in series else np.nan
    history = History(
        series,
        TRAINER_STEP,
        started=times[0] or None,
        seconds=times[-1] - times[0],
        terms=int(terms) if np.isfinite(terms) else None,
    )
    return with_folder_config(path, Content(history, problems=tuple(problems)))


def _batches(path: Path, problems: list[Problem]) -> Iterator[list[bytes]]:
    batch = []
    try:
        for record in event_records(path):
            batch.append(record)
            if len(batch) == _BATCH_EVENTS or len(record) > _LARGEST_SCALAR_EVENT:
                yield batch
                batch = []
    except BrokenLog as broken:
        problems.append(broken.problem(path))
    if batch:
        yield batch


def _plain_scalars(records: list[bytes]) -> Scalars | None:
    """All at once, if each event is one number at a step, as nearly all are."""
    events = _messages()["Events"].FromString(_EMPTY_TAG.join(records))
    tags, numbers = events.summary.value.tag[:], events.summary.value.number[:]
    one_tag_each = len(tags) == 2 * len(records) - 1 and all(tags[::2]) and not any(tags[1::2])
    if one_tag_each and len(events.step) == len(numbers) == len(records):
        return tags[::2], events.step[:], numbers
    return None


def _any_scalars(records: list[bytes]) -> Scalars:
    found = [
        (value.tag, event.step, number)
        for event in map(_messages()["Event"].FromString, records)
        for value in event.summary.value
        if (number := _number(value)) is not None
    ]
    return [row[0] for row in found], [row[1] for row in found], [row[2] for row in found]


def _number(value: Any) -> float | None:
    """A plain scalar, or one in the tensor form that TensorFlow 2 writes."""
    if value.HasField("number"):
        return float(value.number)
    tensor = value.tensor
    if tensor.dtype not in _FLOAT_TYPES:
        return None
    numbers = [*tensor.floats, *tensor.doubles]
    numbers += np.frombuffer(tensor.content, _FLOAT_TYPES[tensor.dtype]).tolist()
    return numbers[0] if len(numbers) == 1 else None
