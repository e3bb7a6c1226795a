"""What the recorder's guard found while the run trained. It saw the gradients too."""

from dcell_audit.core.evidence import Strength
from dcell_audit.dcell import rules
from dcell_audit.dcell.case import Case, Testimony
from dcell_audit.dcell.regimes import BROADCAST


def testify(case: Case) -> Testimony:
    for objection in case.objections[:1]:
        step, file = objection.step, str(objection.source)
        reason = f"At step {step:,} the guard found the objective {objection.found}."
        if objection.found == "primary-broadcast":
            yield rules.PRIMARY_BROADCAST.finding(reason, file, step=step)
        elif objection.broadcast:
            # One batch shows a broadcast surely, but may not tell its three kinds apart.
            yield case.evidence(
                "guard", Strength.PROVEN, BROADCAST, reason, file=file, recomputed=True
            )
        else:
            yield rules.GUARD_OBJECTED.finding(f"{reason} It expected another.", file, step=step)
