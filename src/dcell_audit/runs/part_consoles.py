"""Give a run's parts the consoles that speak for them."""

from collections import Counter
from dataclasses import replace

from dcell_audit.core.errors import InputError, reading
from dcell_audit.core.rules import Problem
from dcell_audit.files.tables.unpacking import refuse_lfs_pointer
from dcell_audit.runs.console import Console, read_console
from dcell_audit.runs.model import Job, Loaded, Part
from dcell_audit.runs.rules import UNREADABLE_FILE


def with_spare_consoles(
    parts: list[Part], job: Job, loaded: list[Loaded], problems: list[Problem]
) -> list[Part]:
    """Add the consoles that no part has yet. Nothing ties them to one part, so the first takes
    them, and with several parts their silence proves nothing."""
    taken = {console for part in parts for console in part.consoles}
    spare: list[Console] = [
        replace(console, shared=console.shared or len(parts) > 1 or file not in job.files)
        for file, content in loaded
        for console in dict.fromkeys(c for part in content.parts for c in part.consoles)
        if console not in taken
    ]
    # If its own log would hold the warning and does not, the job may have trained another model.
    all_quiet = len(parts) == 1 and _would_hold_warning(parts[0].consoles)
    all_quiet &= not any(console.broadcast for console in (*taken, *spare))
    covered = {console.path for console in (*taken, *spare)}
    for path in (path for path in (*job.consoles, *job.shared_consoles) if path not in covered):
        try:
            with reading(path):
                refuse_lfs_pointer(path)
                console = read_console(path)
        except InputError as error:
            problems.append(Problem.of(UNREADABLE_FILE, error))
            continue
        if console.broadcast or console.covers_start or path.suffix != ".txt":
            unclaimed = bool(console.broadcast) and all_quiet and path not in job.shared_consoles
            of_others = path in job.shared_consoles or unclaimed
            shared = len(parts) > 1 or of_others
            spare.append(replace(console, shared=shared, of_others=of_others, unclaimed=unclaimed))
    parts = [replace(parts[0], consoles=parts[0].consoles + tuple(spare)), *parts[1:]]
    return _without_doubtful_warnings(parts)


def _without_doubtful_warnings(parts: list[Part]) -> list[Part]:
    """One process ran several parts, and its warnings may have been off for any of them."""
    readers = Counter(console for part in parts for console in part.consoles)

    def checked(console: Console) -> Console:
        is_doubtful = console.unwatched_fits and readers[console] > 1
        return replace(console, other_warning=None) if is_doubtful else console

    return [replace(part, consoles=tuple(map(checked, part.consoles))) for part in parts]


def _would_hold_warning(consoles: tuple[Console, ...]) -> bool:
    return any(
        c.inline and c.covers_training and c.other_warning and not c.unwatched_fits
        for c in consoles
    )
