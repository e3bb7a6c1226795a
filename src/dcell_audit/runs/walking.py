"""List the files under some paths."""

import logging
import os
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from dcell_audit.core.errors import InputError, reading

_log = logging.getLogger(__name__)

_NO_RUNS_INSIDE = {"__pycache__", "node_modules", "site-packages"}
_HIDDEN_STORES = {".wandb", ".aim", ".neptune", ".cometml-runs"}


def walk(roots: Iterable[Path]) -> Iterator[Path | InputError]:
    """Every file once, in a fixed order. Links are followed last, so real names win."""
    pending, links, seen = deque(roots), deque[Path](), set[str]()
    while pending or links:
        path = (pending or links).popleft()
        real = os.path.realpath(path)
        if real in seen:
            continue
        seen.add(real)
        if not os.path.isdir(path):
            yield path
            continue
        try:
            with reading(path), os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except InputError as error:
            yield error
            continue
        for entry in entries:
            is_hidden = entry.name.startswith(".") and entry.name not in _HIDDEN_STORES
            if is_hidden or entry.name in _NO_RUNS_INSIDE:
                _log.debug("Did not look into %s.", entry.path)
            elif entry.is_symlink():
                links.append(path / entry.name)
            elif entry.is_dir():
                pending.append(path / entry.name)
            elif (file := os.path.join(real, entry.name)) not in seen:
                seen.add(file)
                yield path / entry.name
