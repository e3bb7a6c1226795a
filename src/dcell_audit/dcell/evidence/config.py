"""What the config declares."""

from dcell_audit.core.evidence import Strength
from dcell_audit.dcell.case import Case, Caveat, Testimony
from dcell_audit.dcell.regimes import BY_REDUCTION, PAIRED, REGIMES, ROOT_ONLY, WITH_AUXILIARY

SWITCH, REDUCTION = "use_auxiliary_losses", "config"


def testify(case: Case) -> Testimony:
    settings = case.log.settings
    file = str(case.part.configs[0].path) if case.part.configs else None
    # Every version of the loss obeys this switch, so it is more than a claim.
    strength = Strength.INFERRED if case.part.owns_config else Strength.DECLARED
    if settings.wants_auxiliary is False:
        reason = "The config turns auxiliary losses off."
        yield case.evidence(SWITCH, strength, [ROOT_ONLY], reason, file=file)
        return
    if settings.wants_auxiliary and settings.terms != 1:  # a lone root has no auxiliary heads
        reason = "The config turns auxiliary losses on."
        yield case.evidence(SWITCH, strength, WITH_AUXILIARY, reason, file=file)

    declared = settings.reduction
    if declared is None:
        return
    if declared not in PAIRED:
        yield Caveat(f"The config's aux_reduction is {declared!r}, which the fixed loss refuses.")
    if declared in WITH_AUXILIARY:
        allows = BY_REDUCTION.get(declared, (declared,))
        reason = f"The config declares {declared}."
        reason += " That sets the reduction, and says nothing of a broadcast." * (
            declared in PAIRED
        )
        allowed = REGIMES.ordered([*allows, ROOT_ONLY])
        yield case.evidence(REDUCTION, Strength.DECLARED, allowed, reason, file=file)
