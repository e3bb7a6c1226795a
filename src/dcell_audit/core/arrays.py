"""Array helpers that several packages share. None of them imports torch unasked."""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
# A NumPy array or a torch tensor. Code that takes one keeps to what the two have in common.
AnyArray: TypeAlias = Any


def namespace(values: AnyArray) -> Any:
    """The library that `values` belongs to: `numpy` or `torch`."""
    return np if isinstance(values, np.ndarray | np.generic) else import_module("torch")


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
