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

from dcell_audit.core.rules import Problem
from dcell_audit.files.framing import BrokenLog, event_records
from dcell_audit.files.tables.unpacking import is_compressed
from dcell_audit.runs.formats.logger_folder import folder_file, folder_id, with_folder_config
from dcell_audit.runs.history import Series
from dcell_audit.runs.metrics import AXES, EPOCH, TRAINER_STEP
from dcell_audit.runs.model import Content, Part, RunFile
from dcell_audit.runs.rows import Rows
from dcell_audit.runs.rules import LOG_CUT, broken_log
from dcell_audit.runs.vocabulary import Vocabulary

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
    is_log = ".tfevents." in path.name and not path.name.endswith(".profile-empty")
    return is_log and not is_compressed(path)


def run_id(path: Path) -> str:
    return folder_id(path)


def scan(path: Path, vocabulary: Vocabulary) -> list[RunFile]:
    stamp = re.search(r"tfevents\.(\d+)", path.name)
    file = folder_file("tensorboard", path, partial(load, path, vocabulary))
    return [replace(file, started=int(stamp[1]) if stamp else None)]


def load(path: Path, vocabulary: Vocabulary) -> Content:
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
        problems = problems or [Problem(LOG_CUT, path, "is empty")]
        return with_folder_config(path, Content((Part(),), problems=tuple(problems)))

    # Each scalar is a row of its own.
    order, tag_codes = np.arange(len(tags)), np.array(tags)
    scalars = Series.exact(order, np.array(values))
    columns = {
        tag: scalars.take(np.flatnonzero(tag_codes == code))
        for tag, code in codes.items()
        if (metric := vocabulary.metric(tag)) and (metric == EPOCH or metric not in AXES)
    }
    columns[TRAINER_STEP] = Series.exact(order, np.array(steps))
    # A restart within one file is the same process, so the file's dates serve all its parts.
    parts = tuple(
        Part(replace(history, started=times[0] or None, ended=times[-1] or None))
        for _, history in Rows.of(columns, vocabulary).histories()
    )
    content = Content(parts, frozenset(codes), times[-1] - times[0], problems=tuple(problems))
    return with_folder_config(path, content)


def _batches(path: Path, problems: list[Problem]) -> Iterator[list[bytes]]:
    batch = []
    try:
        for record in event_records(path):
            batch.append(record)
            if len(batch) == _BATCH_EVENTS or len(record) > _LARGEST_SCALAR_EVENT:
                yield batch
                batch = []
    except BrokenLog as broken:
        problems.append(broken_log(path, broken))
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
