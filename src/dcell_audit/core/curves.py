"""Thin a series for drawing without hiding an outlier."""

from typing import Literal

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.results import Curve

BUCKETS = 300  # about one to each two pixels of a chart


def thin(values: Array, buckets: int) -> Array:
    """The indices of each bucket's lowest, highest and first non-finite value, and of both ends."""
    count = len(values)
    if count <= 2 * buckets:
        return np.arange(count)
    size = -(-count // buckets)
    rows = np.pad(values, (0, -count % size), mode="edge").reshape(-1, size)
    is_finite, starts = np.isfinite(rows), np.arange(len(rows)) * size
    kept = [
        starts + np.where(is_finite, rows, np.inf).argmin(1),
        starts + np.where(is_finite, rows, -np.inf).argmax(1),
        (starts + is_finite.argmin(1))[~is_finite.all(1)],
        np.array([0, count - 1]),
    ]
    return np.unique(np.concatenate(kept))


def curve(
    chart: str,
    label: str,
    steps: Array,
    values: Array,
    kind: Literal["logged", "estimate"] = "logged",
) -> Curve:
    """The series, thinned and packed."""
    kept = thin(values, BUCKETS)
    return Curve(
        chart,
        label,
        kind,
        steps[kept].astype("<f8").tobytes(),
        values[kept].astype("<f4").tobytes(),
    )


def points(drawn: Curve, buckets: int) -> tuple[Array, Array]:
    steps, values = np.frombuffer(drawn.steps, "<f8"), np.frombuffer(drawn.values, "<f4")
    kept = thin(values, buckets)
    return steps[kept], values[kept].astype(np.float64)
