"""What the training state of the part's last checkpoint shows: Adam's moments and the heads."""

from dcell_audit.core.errors import InputError, reading
from dcell_audit.core.evidence import Strength
from dcell_audit.dcell.case import Case, Caveat, Testimony
from dcell_audit.dcell.regimes import REGIMES
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.recomputed import Recomputed
from dcell_audit.dcell.replay.splits import Split
from dcell_audit.dcell.training_state.examination import Examination, examine
from dcell_audit.dcell.training_state.outputs import sample_counts
from dcell_audit.dcell.training_state.training import Training
from dcell_audit.runs.metrics import TRAINER_STEP

SOURCE = "gradients"
# Each try takes time, and is one more chance of a false verdict.
_MOST_SPLITS = 3


def testify(case: Case) -> Testimony:
    alpha = case.identity.alpha
    if not case.checkpoints or not alpha or case.identity.has_auxiliary is False:
        return
    point = max(case.checkpoints, key=lambda one: (one.step, one.source.stat().st_size))
    try:
        with reading(point.source):
            found, split = _examine(case, point, alpha)
    except InputError as error:
        yield Caveat(f"The training state could not be tested. {error}.")
        return
    case.files += [point.source, split.path]
    case.wants_training_samples = bool(found.heads) and _is_validation_table(split, point)
    reason = f"The training state of {point.source.name} was tested with {split.path.name}. "
    yield case.evidence(
        SOURCE,
        Strength.PROVEN,
        found.allows,
        reason + found.reason,
        file=str(point.source),
        recomputed=True,
        heads=found.heads,
    )
    if found.is_suspect:
        yield Caveat(reason + found.reason)


def _is_validation_table(split: Split, point: Recomputed) -> bool:
    assert point.doubt
    return split.path == point.samples and point.doubt.fits_batches and not split.in_dataset


def _examine(case: Case, point: Recomputed, alpha: float) -> tuple[Examination, Split]:
    """The first examination that decides, or else the one that leaves the fewest regimes."""
    opened = case.opened
    checkpoint = opened if opened and opened.path == point.source else Checkpoint(point.source)
    training = _training(case, checkpoint, point, alpha)
    wanted = sample_counts(checkpoint.hierarchy, training.batch_size)[-1]
    tried = []
    for split in _splits(case, point):
        tried.append((examine(checkpoint, split.training_samples(wanted), training), split))
        if tried[-1][0].decides:
            return tried[-1]
    return min(tried, key=lambda one: one[0].allows == REGIMES.all)


def _splits(case: Case, point: Recomputed) -> list[Split]:
    """Training samples show the most: those of the dataset that was replayed, or a large table."""

    def promise(split: Split) -> tuple[bool, int]:
        return split.in_dataset and split.path == point.samples, split.size

    return sorted(case.inputs.splits, key=promise, reverse=True)[:_MOST_SPLITS]


def _training(case: Case, checkpoint: Checkpoint, point: Recomputed, alpha: float) -> Training:
    assert point.doubt
    if case.number == 1:  # earlier steps that no log shows would be a part of their own
        resumed_at = 0
    elif case.part.steps and case.log.history.axis == TRAINER_STEP:
        resumed_at = max(case.part.steps[0], 1)
    else:
        raise ValueError("the logs do not say at which step its part of the run began")
    return Training.of(
        checkpoint,
        alpha,
        checkpoint.batch_size or point.doubt.batch_size,
        point.doubt.ranks,
        resumed_at=resumed_at,
        warm_start=case.log.trainer.checkpoint is not None,
    )
