"""torch's broadcast warning, or its absence."""

from dcell_audit.any_model.console import shared_warnings, silence_evidence, warning_evidence
from dcell_audit.dcell.case import Case, Caveat, Testimony
from dcell_audit.dcell.regimes import REGIMES


def testify(case: Case) -> Testimony:
    for source in (warning_evidence, silence_evidence):
        if found := source(case.part, case.number, REGIMES):
            yield found
    for found in shared_warnings(case.part, case.number, REGIMES):
        yield Caveat(found.reason)
