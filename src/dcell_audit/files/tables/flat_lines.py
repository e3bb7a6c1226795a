"""The quick way through long JSON Lines whose values are all numbers or text."""

import json
from typing import Any

from dcell_audit.files import limits

# Importing pyarrow takes as long as reading this much without it.
_WORTH_IT_BYTES = 2 * limits.MIB
# Most keys show at the start, and those of the last validation and the test at the end.
_SAMPLED_BYTES = limits.MIB // 4
_ARROW_TYPES = {(int,): "int64", (float,): "float64", (float, int): "float64", (str,): "string"}


def arrow_table(data: bytes) -> Any | None:
    """None if any line is broken, or has a key or a type that the sampled lines do not have."""
    if len(data) < _WORTH_IT_BYTES:
        return None
    import pyarrow
    from pyarrow import json as arrow_json

    sampled = data[:_SAMPLED_BYTES].splitlines()[:-1] + data[-_SAMPLED_BYTES:].splitlines()[1:]
    try:
        types = _types(json.loads(b"[%s]" % b",".join(sampled)))
        # With more keys than this, a column for each could pass the limit on cells.
        if not types or len(types) * data.count(b"\n") > limits.TABLE_CELLS:
            return None
        options = arrow_json.ParseOptions(pyarrow.schema(types), unexpected_field_behavior="error")
        return arrow_json.read_json(pyarrow.BufferReader(data), parse_options=options)
    except (ValueError, KeyError, AttributeError, RecursionError):
        return None


def _types(rows: list[Any]) -> dict[str, str]:
    seen: dict[str, set[type]] = {}
    for row in rows:
        for key, value in row.items():
            seen.setdefault(key, set()).add(type(value))
    return {
        key: _ARROW_TYPES[tuple(sorted(kinds - {type(None)}, key=str)) or (float,)]
        for key, kinds in seen.items()
    }
