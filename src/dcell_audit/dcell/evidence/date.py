"""Before the fix, torchcell's DCell trainer had only the legacy loss."""

from datetime import UTC, datetime

from dcell_audit.core.evidence import Strength
from dcell_audit.core.words import day
from dcell_audit.dcell.case import Case, Caveat, Testimony
from dcell_audit.dcell.regimes import ROOT_ONLY

FIXED_ON = datetime(2026, 9, 30, tzinfo=UTC)
_FIX = f"the fix of {FIXED_ON:%Y-%m-%d}"


def testify(case: Case) -> Testimony:
    started, settings = case.log.history.started, case.log.settings
    if settings.terms == 0:
        yield Caveat(
            "It logs 0 GO terms, so it probably used an earlier model, whose heads did not "
            "broadcast."
        )
    elif started is None or started >= FIXED_ON.timestamp():
        return
    elif settings.reduction and case.part.owns_config:
        yield Caveat(f"It began before {_FIX}, when the loss did not yet read aux_reduction.")
    elif not case.is_torchcells_trainer:
        yield Caveat(f"It began before {_FIX}, but nothing shows that torchcell's trainer ran it.")
    else:
        reason = (
            f"torchcell's DCell trainer was running it by {day(started)}. Until {_FIX}, that "
            "trainer's only auxiliary loss was the legacy one."
        )
        yield case.evidence("date", Strength.INFERRED, ["legacy", ROOT_ONLY], reason)
