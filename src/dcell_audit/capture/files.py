"""The capture formats, written and read in one place. docs/captures.md describes them."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dcell_audit.core.arrays import Array
from dcell_audit.files.atomic import replacing
from dcell_audit.files.tables.parquet import open_parquet

VERSION = 1
_METADATA_KEY = b"dcell_audit"
_ATTEMPT = re.compile(r"-attempt-(\d+)-")
_LOGIT = re.compile(r"logit_(\d+)")


@dataclass(frozen=True)
class DCellStep:
    """What one rank's loss was given at one logged step."""

    step: int
    rank: int
    world_size: int
    names: list[str]  # of the heads, the root's first
    heads: Array  # [T, B]
    target: Array  # [B]
    stage: str = "train"
    epoch: int | None = None
    head_shape: tuple[int, ...] | None = None
    target_shape: tuple[int, ...] | None = None
    prediction_shape: tuple[int, ...] | None = None
    loss_dtype: str = "float32"
    attempt: int = 0  # counts the restarts into one folder, which may repeat steps
    wrong_objective: str | None = None  # what the guard found, if it objected to this step
    broadcast: bool = False  # the guard saw a broadcast

    @property
    def file_name(self) -> str:
        attempt = f"-attempt-{self.attempt}" if self.attempt else ""
        return f"{self.stage}-step-{self.step:09d}{attempt}-rank-{self.rank}.parquet"


_REQUIRED = ("step", "rank", "world_size")
_SHAPES = ("head_shape", "target_shape", "prediction_shape")
_OPTIONAL = ("stage", "epoch", "attempt", "loss_dtype", "wrong_objective", "broadcast", *_SHAPES)


def next_attempt(earlier: Iterable[Path]) -> int:
    """The attempt that follows those of these files, by their names."""
    found = [_ATTEMPT.search(path.name) for path in earlier]
    return max((int(match[1]) + 1 if match else 1 for match in found), default=0)


def write_step(path: Path, step: DCellStep) -> None:
    values = np.concatenate([step.target[None], step.heads])
    columns = {
        "role": _column(np.array(["target", "root"] + ["head"] * (len(step.names) - 1))),
        "name": _column(np.array(["target", *step.names])),
        "values": pa.FixedSizeListArray.from_arrays(_column(values.ravel()), values.shape[1]),
    }
    _write(path, columns, {name: getattr(step, name) for name in _REQUIRED + _OPTIONAL})


def read_step(path: Path) -> DCellStep:
    table, facts = _read(path)
    missing = [name for name in _REQUIRED if not isinstance(facts.get(name), int)]
    missing += [name for name in ("role", "name", "values") if name not in table.column_names]
    if missing:
        raise ValueError(f"is not a whole capture: it lacks {', '.join(missing)}")
    if not isinstance(facts.get("attempt") or 0, int):
        raise ValueError("its attempt is not a whole number")
    roles, names = table["role"].to_pylist(), table["name"].to_pylist()
    if sorted(map(str, roles)) != ["head"] * (len(roles) - 2) + ["root", "target"]:
        raise ValueError("needs one row of role 'target', one 'root', and otherwise 'head'")
    column = table["values"].combine_chunks()
    if len(set(column.value_lengths().to_pylist())) != 1 or not len(column.flatten()):
        raise ValueError("its rows differ in their number of values, or have none")
    values = np.from_dlpack(column.flatten().cast("float64")).reshape(len(roles), -1)
    rows = [roles.index("root"), *(row for row, role in enumerate(roles) if role == "head")]
    given: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in facts.items()
        if name in _REQUIRED + _OPTIONAL and value is not None
    }
    return DCellStep(
        names=[str(names[row]) for row in rows],
        heads=values[rows],
        target=values[roles.index("target")].copy(),
        **given,
    )


def write_batches(
    path: Path, columns: Mapping[str, Array], group_counts: list[float] | None
) -> None:
    _write(
        path,
        {name: _column(values) for name, values in columns.items()},
        {"group_counts": group_counts},
    )


def join_batches(parts: list[Path], whole: Path) -> None:
    schema = pq.read_schema(parts[-1])
    with replacing(whole) as temporary, pq.ParquetWriter(temporary, schema) as writer:
        for part in parts:
            writer.write_table(_read(part)[0])
    for part in parts:
        part.unlink()


def read_batches(path: Path) -> tuple[dict[str, Array], list[float] | None]:
    """The columns, with the logits joined as [rows, classes], and the training group counts."""
    table, facts = _read(path)
    table = table.rename_columns([name.strip().lower() for name in table.column_names])
    classes = max(sum(bool(_LOGIT.fullmatch(name)) for name in table.column_names), 2)
    logits = [f"logit_{index}" for index in range(classes)]
    for name in ("epoch", "mode", "batch", "y", "group", *logits):
        if name not in table.column_names or (table[name].null_count and name not in logits):
            raise ValueError(f"its column {name!r} is missing or has blanks")
    columns = {n: _values(table[n], "int64") for n in ("epoch", "batch", "y", "group")}
    columns["mode"] = np.strings.lower(np.array(table["mode"].to_pylist(), str))
    columns["logits"] = np.stack([_values(table[n], "float32") for n in logits], 1)
    return columns, facts.get("group_counts")


def _values(column: Any, kind: str) -> Array:
    """Blanks become NaN. Only then is pyarrow's own conversion used, which imports pandas."""
    whole = column.cast(kind).combine_chunks()
    return np.asarray(whole) if whole.null_count else np.from_dlpack(whole)


def _column(values: Array) -> Any:
    """From buffers, since pyarrow's own conversion would stall training to import pandas."""
    if values.dtype.kind != "U":
        buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)
    texts = [text.encode() for text in values.tolist()]
    offsets = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(texts), pa.py_buffer(offsets), pa.py_buffer(b"".join(texts))
    )


def _write(path: Path, columns: dict[str, Any], facts: dict[str, Any]) -> None:
    metadata = {_METADATA_KEY: json.dumps({"version": VERSION, **facts})}
    with replacing(path) as temporary:
        pq.write_table(
            pa.Table.from_arrays(list(columns.values()), list(columns), metadata=metadata),
            temporary,
            compression="none",  # head outputs hardly compress, and training waits for this
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )


def _read(path: Path) -> tuple[Any, dict[str, Any]]:
    with open_parquet(path) as file:
        facts = json.loads((file.schema_arrow.metadata or {}).get(_METADATA_KEY, "{}"))
        if facts.get("version", VERSION) != VERSION:
            raise ValueError(
                f"has capture format {facts['version']}; upgrade dcell-audit to read it"
            )
        return file.read(), facts
