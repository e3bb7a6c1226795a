"""Whether a run is DCell's, and whether torchcell's own trainer ran it."""

import re

from dcell_audit.dcell.identity import check_identity
from dcell_audit.dcell.log import Log
from dcell_audit.dcell.metrics import TERMS, metric_name
from dcell_audit.dcell.settings import Settings
from dcell_audit.runs.model import Run
from dcell_audit.runs.trainer import Trainer, first_known
from dcell_audit.runs.vocabulary import Vocabulary

_NAMES = Vocabulary((metric_name,))
# torchcell's projects are called torchcell_<experiment>_<model>.
_PROJECT_OF_MODEL = re.compile(r"torchcell_\d[^_]*_.+")
_HINT = re.compile(r"aux|dcell|go_term|primary_loss", re.IGNORECASE)
_CLASSIFIES = re.compile(r"(?<![a-z])(acc|accuracy|top[15]|f1|perplexity|bleu)(?![a-z])", re.I)
_NO_SCORE = re.compile(r"grad|step|batch|group")  # as in "grad_acc", or Group DRO's own accuracies


def run_log(run: Run) -> Log:
    """All parts together, under the latest settings."""
    configs = run.configs[::-1] if len(run.parts) > 1 else run.configs
    settings = first_known(Settings, map(Settings.of, configs))
    return Log(run.history, settings, Trainer())


def measures(run: Run) -> set[str]:
    """What was logged, without the stages: "loss", "mse", ..."""
    return {metric.partition("/")[2] for metric in _NAMES.metrics(run.content.names).values()}


def is_dcell(run: Run) -> bool:
    logged = measures(run)
    if logged & {"auxiliary_loss", "weighted_auxiliary_loss"}:
        return True
    if any(Settings.of(config).names_dcell for config in run.configs):
        return True
    has_scores = bool(logged & {"mse", "pearson", "primary_loss"}) or TERMS in run.history
    return has_scores and not other_model(run)


def other_model(run: Run) -> str | None:
    """Positive evidence that a run without DCell's settings and losses is another model's."""
    if any(map(_HINT.search, run.content.names)):
        return None  # perhaps DCell's losses under other names
    log = run_log(run)
    settings = log.settings
    if settings.loss:
        return f"Its config selects the loss {settings.loss!r}."
    if settings.model:
        return f"Its config names the model {settings.model!r}."
    if _PROJECT_OF_MODEL.fullmatch(settings.project or ""):
        return f"Its project, {settings.project}, is that of another of torchcell's models."
    if check_identity(log).below_primary:
        return "Its loss is below its MSE, which DCell's cannot be."
    names = (name for name in sorted(run.content.names) if not _NO_SCORE.search(name))
    if (name := next(filter(_CLASSIFIES.search, names), None)) and "mse" not in measures(run):
        return f"It logs {name}, and DCell is a regression model."
    return None


def is_torchcells_trainer(run: Run, settings: Settings) -> bool:
    logged = measures(run)
    if settings.names_dcell:
        return bool(settings.terms or logged & {"mse", "pearson", "auxiliary_loss"})
    if settings.loss or settings.model:  # another model's auxiliary loss would not be weighted so
        return "weighted_auxiliary_loss" in logged
    return "auxiliary_loss" in logged and bool(
        logged & {"mse", "pearson", "weighted_auxiliary_loss"}
    )
