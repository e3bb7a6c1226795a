"""NumPy helpers that several packages share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def ranges(starts: Array, lengths: Array) -> Array:
    """The ranges [start, start + length), joined."""
    ends = np.cumsum(lengths)
    shift = np.repeat(starts - (ends - lengths), lengths)
    joined: Array = np.arange(len(shift)) + shift
    return joined
