"""Every comparison as a table, one row for each regime."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dcell_audit.core.results import SCHEMA_VERSION, Results

MARKER = b"dcell-audit comparisons"

_SCHEMA = pa.schema(
    {
        "run": pa.string(),
        "status": pa.string(),
        "metric": pa.string(),
        "epoch": pa.int64(),
        "step": pa.int64(),
        "regime": pa.string(),
        "logged": pa.float64(),
        "recomputed": pa.float64(),
        "difference": pa.float64(),
        "tolerance": pa.float64(),
        "source": pa.string(),
    },
    metadata={MARKER: str(SCHEMA_VERSION)},
)


def comparisons_table(audit: Results) -> Any:
    rows = [
        (
            _utf8(run.id),
            run.status,
            row.metric,
            row.epoch,
            row.step,
            regime,
            row.logged,
            value,
            None if value is None or row.logged is None else value - row.logged,
            row.tolerance,
            _utf8(row.source),
        )
        for run in audit.runs
        for row in run.comparisons
        for regime, value in row.recomputed.items()
    ]
    return pa.table([[row[index] for row in rows] for index in range(len(_SCHEMA))], schema=_SCHEMA)


def render(audit: Results) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(comparisons_table(audit), sink)
    return bytes(sink.getvalue())


def _utf8(name: str) -> bytes:
    return name.encode(errors="backslashreplace")  # a file's name need not be UTF-8
