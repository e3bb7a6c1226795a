"""The verdict on a run that no other fault recognises."""

import re
from collections.abc import Sequence

from dcell_audit.any_model import rules
from dcell_audit.any_model.console import shared_warnings, warning_evidence
from dcell_audit.core.evidence import Evidence
from dcell_audit.core.judgement import Judgement, PartJudgement
from dcell_audit.core.results import Finding
from dcell_audit.core.weighing import Regimes
from dcell_audit.core.words import listed
from dcell_audit.runs.model import Run

REGIMES = Regimes(valid=("paired",), faulty=("broadcast",))

# The published runs that crashed while starting took under two minutes.
_LONGEST_START_SECONDS = 600
_SET_UP = re.compile(r"_.*|(model|system)[/.].*|hp_metric|epoch|(trainer/global_)?step")
_NAMES_SHOWN = 3


def warned_parts(run: Run) -> dict[int, PartJudgement]:
    """The parts whose console shows a broadcast, by number."""
    found = (warning_evidence(part, n, REGIMES) for n, part in enumerate(run.parts, 1))
    return {
        one.part: PartJudgement(
            [rules.BROADCAST_LOSS.finding(one.reason, one.file)], [one], one.allows
        )
        for one in filter(None, found)
    }


def shared_evidence(run: Run) -> list[Evidence]:
    return [e for n, part in enumerate(run.parts, 1) for e in shared_warnings(part, n, REGIMES)]


def judge(run: Run, other_model: Sequence[str]) -> Judgement:
    """`other_model` gives the reasons, if any, to believe that no known fault applies."""
    if warned := warned_parts(run):
        return Judgement("other", warned)
    if other_model:
        return Judgement(None, findings=[rules.OTHER_MODEL.finding(" ".join(other_model))])
    if not run.content.names and any(problem.rule.status for problem in run.content.problems):
        return Judgement(None)  # the file's own finding says all that is known
    losses = sorted(name for name in run.content.names if "loss" in name.lower())
    logged = f" It logs {listed(losses[:_NAMES_SHOWN], 'and')}." if losses else ""
    message = (
        "Its config and metric names were not recognised as those of DCell or Group DRO, and "
        f"they do not show that it is another model's run either.{logged}"
    )
    return Judgement(None, findings=[rules.NOT_RECOGNISED.finding(message)])


def never_trained(run: Run) -> Finding | None:
    """Only on positive evidence: a blank cell or a missing log is none."""
    job, content = run.job, run.content
    consoles = [console for part in run.parts for console in part.consoles]
    if (
        not job.files
        or not all(map(_SET_UP.fullmatch, content.names))
        or content.problems
        or job.checkpoints
        or any(console.broadcast or console.covers_training for console in consoles)
        or (content.seconds or 0) > _LONGEST_START_SECONDS
    ):
        return None
    # Of several ranks only one logs losses, and its log may be elsewhere.
    is_whole_job = (run.parts[-1].trainer.ranks or 1) == 1
    if run.has_own_log:
        shown = is_whole_job or (content.crashed and content.seconds is not None)
    else:
        shown = job.logs_loss is False and not content.names
        shown &= (content.crashed and is_whole_job) or content.seconds is not None
    if not shown:
        return None
    ending = "failed" if content.crashed else "ended"
    if content.seconds is not None:
        ending += f" within {_LONGEST_START_SECONDS // 60} minutes"
    return rules.NEVER_TRAINED.finding(f"It {ending} without logging a training step.")
