"""Findings about a run's files."""

from pathlib import Path

from dcell_audit.core.rules import Problem, Rule
from dcell_audit.core.status import Status
from dcell_audit.files.framing import BrokenLog

UNREADABLE_FILE = Rule(
    "unreadable-file",
    Status.UNREADABLE,
    "Restore or export the file again. If it is no run's record, move it elsewhere.",
)
LOG_DAMAGED = Rule(
    "log-damaged", Status.INCONCLUSIVE, "Restore the file, or export the run's history."
)
LOG_CUT = Rule("log-cut", None, "Nothing, if the job was killed or is still running.")
UNCLEAR_DATE = Rule("unclear-date", None, "Write dates as YYYY-MM-DD.")
AMBIGUOUS_NAME = Rule(
    "ambiguous-name", None, "Export with the ID column, or give the runs distinct names."
)


def broken_log(path: Path, broken: BrokenLog) -> Problem:
    return Problem(LOG_CUT if broken.cut else LOG_DAMAGED, path, broken.cause(path))
