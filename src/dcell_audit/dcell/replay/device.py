"""Where a replay computes: with NumPy on the CPU's cores, or with torch on any other device.

Importing torch takes about as long as a whole yeast-sized replay, so the CPU does without it.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from dcell_audit.core.arrays import AnyArray, Array

# Threads take turns between NumPy's calls, so more than these would mostly wait and hold memory.
_MOST_THREADS = 4

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]


@contextmanager
def on_threads() -> Iterator[Map]:
    """A `map` on as many threads as BLAS would use, each with a BLAS of one thread."""
    blas = ThreadpoolController().select(user_api="blas")
    threads = min([_MOST_THREADS, *(library["num_threads"] for library in blas.info())])
    # NaN and infinity are results like any other here; the rules deal with them.
    pool = ThreadPoolExecutor(threads, initializer=partial(np.seterr, all="ignore"))
    with blas.limit(limits=1):
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)


class Device:
    """The CPU. Arrays stay where they are."""

    xp: Any = np
    # Small enough that the many passes over one block stay in a core's own cache.
    block_values = 2**16
    # A wide term is evaluated this many units at a time, which bounds memory and feeds all cores.
    tile_units = 128

    def put(self, values: Array) -> AnyArray:
        return values

    def fetch(self, values: AnyArray) -> Array:
        return np.asarray(values)

    def empty(self, *shape: int) -> AnyArray:
        return np.empty(shape, np.float32)

    def rows(self, table: AnyArray, indices: AnyArray) -> AnyArray:
        return table.take(indices, 0)

    @contextmanager
    def working(self) -> Iterator[Map]:
        with on_threads() as spread, np.errstate(all="ignore"):
            yield spread


class TorchDevice(Device):
    """A GPU is fastest on whole layers, one after the other."""

    block_values = tile_units = sys.maxsize

    def __init__(self, name: str) -> None:
        import torch

        self.xp, self._device = torch, torch.device(name)

    def put(self, values: Array) -> AnyArray:
        return self.xp.tensor(values, device=self._device)

    def fetch(self, values: AnyArray) -> Array:
        return np.asarray(values.cpu())

    def empty(self, *shape: int) -> AnyArray:
        return self.xp.empty(shape, dtype=self.xp.float32, device=self._device)

    def rows(self, table: AnyArray, indices: AnyArray) -> AnyArray:
        return table.index_select(0, indices)

    @contextmanager
    def working(self) -> Iterator[Map]:
        with self.xp.autocast(self._device.type, enabled=False), np.errstate(all="ignore"):
            yield map


def open_device(name: str) -> Device:
    return Device() if name == "cpu" else TorchDevice(name)
