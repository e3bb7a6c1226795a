"""Array helpers that several packages share. None of them imports torch."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# A NumPy array or a torch tensor. Code that takes one keeps to what the two have in common.
AnyArray: TypeAlias = Any
_NUMPY_TYPES = (np.ndarray, np.generic)


def namespace(values: AnyArray) -> Any:
    """The library that `values` belongs to: `numpy` or `torch`."""
    return np if isinstance(values, _NUMPY_TYPES) else sys.modules["torch"]


def cast(values: AnyArray, dtype: Any) -> AnyArray:
    return values.astype(dtype, copy=False) if namespace(values) is np else values.to(dtype)


def detached(values: AnyArray) -> AnyArray:
    return values if namespace(values) is np else values.detach()


def ranges(starts: Array, lengths: Array) -> Array:
    """The ranges [start, start + length), joined."""
    ends = np.cumsum(lengths)
    shift = np.repeat(starts - (ends - lengths), lengths)
    joined: Array = np.arange(len(shift)) + shift
    return joined


def distinct(ascending: Array) -> Array:
    """As `np.unique`, which would hash or sort values that are in order already."""
    return ascending[np.diff(ascending, prepend=ascending[:1] - 1) > 0]
