"""Whether the run's recorded commit contains the fix."""

import re
from pathlib import Path

from dcell_audit.core.errors import reading
from dcell_audit.core.evidence import Strength
from dcell_audit.dcell.case import Case, Testimony
from dcell_audit.dcell.regimes import BROADCAST, REGIMES, ROOT_ONLY
from dcell_audit.files import limits

_CHANGED_FILE = re.compile(rb"(?:diff --git |--- |\+\+\+ ).*")
# The loss, the trainer that calls it, and the model that gives the heads their shape.
_MATTERS = re.compile(rb"\S*(?:loss|trainer|dcell)\S*\.py\b", re.IGNORECASE)


def testify(case: Case) -> Testimony:
    fix, commit = case.inputs.fix, case.part.commit
    if fix is None:
        return
    allows, named = REGIMES.all, f"Its commit, {(commit or '')[:12]},"
    contains = fix.is_in(commit) if commit else None
    if not commit:
        reason = "It recorded no commit."
    elif contains is None:
        reason = f"{named} is not in the repository, or the clone lacks its history."
    elif changed := next(filter(None, map(_changed_code, case.part.diffs)), None):
        reason = f"{named} decides nothing, since the run recorded a change to {changed}."
    elif not case.is_torchcells_trainer or case.log.settings.terms == 0:
        reason = f"{named} decides nothing, since nothing shows that it ran the faulty trainer."
    elif contains:
        allows, reason = REGIMES.valid, f"{named} contains the fix, {fix.commit[:12]}."
    else:
        allows = (*BROADCAST, ROOT_ONLY)
        reason = f"{named} does not contain the fix, {fix.commit[:12]}."
    yield case.evidence("commit", Strength.INFERRED, allows, reason)


def _changed_code(diff: Path) -> str | None:
    with reading(diff), diff.open("rb") as file:
        for line in iter(lambda: file.readline(limits.MIB), b""):
            if _CHANGED_FILE.match(line) and (name := _MATTERS.search(line)):
                return re.sub('^"?[ab]/', "", name[0].decode(errors="replace"))
    return None
