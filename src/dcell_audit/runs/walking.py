"""List the files under some paths."""

import logging
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from dcell_audit.core.errors import InputError, reading

_log = logging.getLogger(__name__)

# Folders of tools. The snapshots and trash of a file system would repeat or revive runs.
_NO_RUNS_INSIDE = re.compile(
    r"__pycache__|node_modules|site-packages|\..*(cache|venv|checkpoints)|\.(Trash|snapshot).*"
    r"|\.(git|hg|svn|dvc|tox|nox|zfs|conda|local|config|npm|hypothesis|vscode.*|idea)"
)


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
            is_hidden = entry.name.startswith(".") and not entry.is_dir()
            if is_hidden or _NO_RUNS_INSIDE.fullmatch(entry.name):
                _log.debug("Did not look into %s.", entry.path)
            elif entry.is_symlink():
                links.append(path / entry.name)
            elif entry.is_dir():
                pending.append(path / entry.name)
            elif (file := os.path.join(real, entry.name)) not in seen:
                seen.add(file)
                yield path / entry.name
