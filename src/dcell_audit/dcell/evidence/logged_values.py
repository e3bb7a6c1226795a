"""Whether the logged loss holds an auxiliary term."""

from dcell_audit.core.evidence import Strength
from dcell_audit.core.words import plural
from dcell_audit.dcell.case import Case, Testimony
from dcell_audit.dcell.regimes import ROOT_ONLY, WITH_AUXILIARY

SOURCE = "logged values"


def testify(case: Case) -> Testimony:
    identity = case.identity
    yield from identity.findings
    steps = plural(identity.steps, "logged step")
    if identity.has_auxiliary is False:
        reason = f"The loss equals its primary part on its {steps}."
        yield case.evidence(SOURCE, Strength.OBSERVED, [ROOT_ONLY], reason)
    elif identity.has_auxiliary and identity.alpha_is_logged:
        reason = f"On its {steps}, the loss has an auxiliary term with alpha = {identity.alpha:g}."
        yield case.evidence(SOURCE, Strength.OBSERVED, WITH_AUXILIARY, reason)
    elif identity.has_auxiliary:  # something else could have been added to the loss
        reason = f"On its {steps}, the loss is above the MSE, as it is with an auxiliary loss."
        yield case.evidence(SOURCE, Strength.INFERRED, WITH_AUXILIARY, reason)
