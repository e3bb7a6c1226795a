"""One version of a file that a live job may overwrite at any moment, as it does `last.ckpt`."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from io import BufferedReader
from pathlib import Path

import numpy as np


class Snapshot:
    """Gives the bytes that `path` had when this was made, or says that it has changed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        status = path.stat()
        self.size, self._version = status.st_size, _version(status)

    @contextmanager
    def open(self) -> Iterator[BufferedReader]:
        """Whatever else went wrong inside, a change of the file is named as the cause."""
        with self._path.open("rb") as file:
            try:
                yield file
            finally:
                if _version(os.fstat(file.fileno())) != self._version:
                    raise ValueError(
                        "was overwritten while it was read; audit a copy, or wait for the job"
                    )

    @property
    def content(self) -> memoryview:
        return self._loaded[0]

    @property
    def sha256(self) -> str:
        return self._loaded[1].result()

    @cached_property
    def _loaded(self) -> tuple[memoryview, Future[str]]:
        # A copy, since touching a memory map of a file that has shrunk kills the process.
        content = np.empty(self.size, np.uint8).data  # NumPy asks for huge pages, which fill faster
        with self.open() as file:
            file.readinto(content)
        beside = ThreadPoolExecutor(1)
        digest = beside.submit(lambda: hashlib.sha256(content).hexdigest())
        beside.shutdown(wait=False)
        return content.toreadonly(), digest


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
