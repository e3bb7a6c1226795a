"""The verdict on a DCell run: that on each of its parts, and the figures of the whole."""

from dataclasses import dataclass, replace

from dcell_audit.core.judgement import Judgement
from dcell_audit.dcell import recognition
from dcell_audit.dcell.case import Case, Inputs
from dcell_audit.dcell.figures import add_figures
from dcell_audit.dcell.fit import comparisons
from dcell_audit.dcell.identity import check_identity
from dcell_audit.dcell.log import Log
from dcell_audit.dcell.metrics import TERMS, metric_name
from dcell_audit.dcell.recomputation import recompute
from dcell_audit.dcell.settings import LOSS_KEYS, OTHER_KEYS, Settings
from dcell_audit.dcell.verdict import judge_part
from dcell_audit.runs.model import Part, Run
from dcell_audit.runs.trainer import first_known
from dcell_audit.runs.vocabulary import Vocabulary

VOCABULARY = Vocabulary((metric_name,), LOSS_KEYS, OTHER_KEYS)


@dataclass(frozen=True)
class DCell:
    inputs: Inputs

    def recognises(self, run: Run) -> bool:
        return recognition.is_dcell(run)

    def other_model(self, run: Run) -> str | None:
        return recognition.other_model(run)

    def judge(self, run: Run, *, curves: bool) -> Judgement:
        whole = recognition.run_log(run)
        cases = {}
        for number, part in enumerate(run.parts, 1):
            if not part.missing_steps:
                log = _log_of(part, whole)
                is_torchcells = recognition.is_torchcells_trainer(run, log.settings)
                cases[number] = Case(number, part, log, self.inputs, is_torchcells)
        found = recompute(run.job, cases, self.inputs)
        result = Judgement("dcell", findings=found.findings, files=found.files)
        result.digests = found.digests
        for fit in found.fits:
            case = cases[fit.point.part]
            case.fits.append(fit)
            result.comparisons += comparisons(case.log, fit, case.identity.alpha)
            result.samples = fit.point.samples or result.samples
        is_row_alone = not (run.has_own_log or run.history.size)
        for number, case in cases.items():
            result.parts[number] = judge_part(case, is_row_alone=is_row_alone)
            result.files += case.files
        for part in run.evaluations:
            result.findings += check_identity(_log_of(part, whole)).findings
        add_figures(result, cases, whole, curves=curves)
        return result


def _log_of(part: Part, whole: Log) -> Log:
    settings = first_known(Settings, map(Settings.of, part.configs))
    # The model's size is logged once, before the first part's first step.
    logged = part.history.series.get(TERMS) or whole.history.series.get(TERMS)
    if logged:
        settings = replace(settings, terms=int(logged.value[-1]))
    return Log(part.history, settings, part.trainer)
