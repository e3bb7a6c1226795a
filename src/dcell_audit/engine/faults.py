"""The faults that an audit knows. A new one is a package, and an entry in each list here."""

from typing import Protocol

from dcell_audit.any_model import rules as any_model_rules
from dcell_audit.core import rules as core_rules
from dcell_audit.core.judgement import Judgement
from dcell_audit.core.rules import rules_in
from dcell_audit.dcell import fault as dcell
from dcell_audit.dcell import rules as dcell_rules
from dcell_audit.engine import rules as run_rules
from dcell_audit.engine.options import Options
from dcell_audit.group_dro import fault as group_dro
from dcell_audit.group_dro import rules as group_dro_rules
from dcell_audit.runs import rules as file_rules
from dcell_audit.runs.model import Run


class Fault(Protocol):
    def recognises(self, run: Run) -> bool:
        """Whether the run is one that could have this fault."""

    def other_model(self, run: Run) -> str | None:
        """For a run that no fault recognises: positive evidence that it is another model's."""

    def judge(self, run: Run, *, curves: bool) -> Judgement: ...


def faults(options: Options) -> list[Fault]:
    return [group_dro.GroupDro(), dcell.DCell(options.dcell)]


VOCABULARY = dcell.VOCABULARY + group_dro.VOCABULARY
RULES = rules_in(core_rules, file_rules, run_rules, any_model_rules, dcell_rules, group_dro_rules)
