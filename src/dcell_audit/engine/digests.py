"""The SHA-256 of the files that a verdict rests on."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from dcell_audit.core.results import InputFile
from dcell_audit.files import limits

# From the first size, hashing beside the reading pays for a thread. Past the second, a log is
# refused, and hashing it would only delay the refusal.
_EARLY_BYTES = range(4 * limits.MIB, limits.TABLE_BYTES * 2)
_LARGEST_CONSOLE = 64 * limits.MIB  # to hash; that takes several times as long as searching it


class Digests:
    def __init__(self, logs: Iterable[Path], consoles: Iterable[Path]) -> None:
        self._consoles = set(consoles)
        self._early: dict[Path, Future[str]] = {}
        with suppress(OSError):
            for path in logs:
                if os.path.getsize(path) in _EARLY_BYTES:
                    pool = ThreadPoolExecutor(1)
                    self._early[path] = pool.submit(_digest, path)
                    pool.shutdown(wait=False)

    def of(self, paths: Iterable[Path], known: Mapping[Path, str]) -> tuple[InputFile, ...]:
        files = []
        for path in dict.fromkeys(paths):
            is_console = path in self._consoles or path.suffix == ".log"
            if is_console and path.stat().st_size > _LARGEST_CONSOLE:
                files.append(InputFile(str(path), ""))
                continue
            early = self._early.get(path)
            digest = known.get(path) or (early.result() if early else _digest(path))
            files.append(InputFile(str(path), digest))
        return tuple(files)


def _digest(path: Path) -> str:
    facts = path.stat()
    return _cached(path, facts.st_mtime_ns, facts.st_size)


@lru_cache(maxsize=64)  # many runs share a runs table and the samples
def _cached(path: Path, _changed: int, _size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        # Large pieces, since a thread waits its turn for the interpreter after each.
        while piece := file.read(8 * limits.MIB):
            digest.update(piece)
    return digest.hexdigest()
