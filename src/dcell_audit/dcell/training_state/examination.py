"""Decide from a checkpoint's training state which losses can have trained it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from dcell_audit.core.evidence import HeadTest
from dcell_audit.dcell.regimes import BROADCAST, BY_REDUCTION, PAIRED, REGIMES
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.samples import Samples
from dcell_audit.dcell.training_state.floor import Floor, measure_floor
from dcell_audit.dcell.training_state.moments import Adam, CannotTell, NoMoments
from dcell_audit.dcell.training_state.outputs import Outputs, sample_counts, training_outputs
from dcell_audit.dcell.training_state.signs import Signs, score, sign_test
from dcell_audit.dcell.training_state.training import Training
from dcell_audit.dcell.training_state.uptake import Uptake, measure_uptake
from dcell_audit.dcell.training_state.wording import floor_in_words, signs_in_words, uptake_in_words

# `exp_avg_sq` remembers about this many steps, and the first ones are far above any floor.
_FEWEST_STEPS = 1000
_FEWEST_SAMPLES = 256
_FEWEST_TERMS = 16  # with fewer, sum and mean are too close to tell apart

# How rarely chance may give a statistic that decides alone, and one that needs a second.
_PROOF_CHANCE, _WITNESS_CHANCE = 1e-6, 1e-3

# `exp_avg_sq` varies by only 3% by chance. The rest of this margin is for units whose outputs
# changed during its memory.
_QUIET = 0.5
_MOMENTUM_ALLOWANCE = 0.9  # for the error of the predicted noise
_BELOW_ROOT = 0.5  # the control: the heads' momentum must be low next to the root's too
_SILENT = 0.1  # of both: so low a momentum needs no second statistic
_ROOT_SLOPE = 0.4, 1.3  # outside it, the samples' signal may not be the one that was trained on
# Heads that lean toward the targets may be paired, but slow or given targets on a larger scale.
_LEANING_CHANCE = 0.01

# For the plain signs and the adjusted ones. They are stricter where no moments stand guard.
_SIGN_CHANCES = _PROOF_CHANCE, _WITNESS_CHANCE
_SIGN_CHANCES_ALONE = _PROOF_CHANCE / 10, _PROOF_CHANCE
_PROMISING_CHANCE = 0.02  # worth a second look, with more samples
_ROOT_SCORE = 3  # standard errors. A root that learned nothing may have been broadcast itself.
_AT_FLOOR = 0.7
# Momentum at the floor. A broadcast leaves less, or far more while it undoes earlier training.
_MOMENTUM_AT_FLOOR = 0.5, 5.0


@dataclass(frozen=True)
class Examination:
    allows: tuple[str, ...]
    reason: str
    heads: HeadTest | None = None
    is_suspect: bool = False  # the heads are below their floor, if too little for a verdict

    @property
    def decides(self) -> bool:
        return len({regime in BROADCAST for regime in self.allows}) == 1


def examine(checkpoint: Checkpoint, samples: Samples, training: Training) -> Examination:
    """The samples need not be the run's. Training samples decide most often."""
    try:
        with np.errstate(all="ignore"):  # NaN fails every comparison that could give a verdict
            return _examine(checkpoint, samples, training)
    except CannotTell as cause:
        return Examination(REGIMES.all, f"It cannot tell, because {cause}.")


def _examine(checkpoint: Checkpoint, samples: Samples, training: Training) -> Examination:
    _require(len(checkpoint.hierarchy.units), _FEWEST_TERMS, "terms")
    _require(training.own_batches, _FEWEST_STEPS, "steps of training")
    _require(len(samples.target), max(_FEWEST_SAMPLES, training.batch_size), "samples")
    try:
        adam = Adam(checkpoint)
        _require(training.own_steps(adam.steps), _FEWEST_STEPS, "steps of the optimizer")
        judge = partial(_from_moments, checkpoint, adam, training)
    except NoMoments as cause:
        if not training.from_scratch:
            raise CannotTell(f"{cause}, and its weights may have begun in another run") from None
        judge = partial(_from_signs_alone, str(cause))
    for count in sample_counts(checkpoint.hierarchy, training.batch_size, len(samples.target)):
        outputs = training_outputs(checkpoint, samples, training.batch_size, count)
        # The matrices are so small that a BLAS of several threads would mostly wait.
        with threadpool_limits(1, "blas"):
            signs = sign_test(outputs)
            found = judge(outputs, signs)
        if found.decides or not (found.is_suspect or signs.chance < _PROMISING_CHANCE):
            break
    return found


def _from_moments(
    checkpoint: Checkpoint, adam: Adam, training: Training, outputs: Outputs, signs: Signs
) -> Examination:
    floor = measure_floor(checkpoint, adam, outputs, training)
    own_steps = training.own_steps(adam.steps)
    if own_steps < adam.steps and not _reduction_is_current(floor, len(checkpoint.hierarchy.units)):
        raise CannotTell("its moments may stem from the part of the run that it resumed")

    uptake = measure_uptake(adam, outputs, floor.scale)
    facts = f"{floor_in_words(floor, own_steps)} {signs_in_words(signs)}"
    if uptake.chance < _WITNESS_CHANCE:
        facts += f" {uptake_in_words(uptake)}"
    taught = _were_taught(signs, outputs, *_SIGN_CHANCES)
    pairing: tuple[str, ...] = REGIMES.all
    if _shows_broadcast(floor, uptake, signs):
        pairing, finding = BROADCAST, "The heads were not trained on their own targets."
        finding += " What they know of the targets stems from earlier training." * taught
    elif not taught:
        finding = "It does not show whether the heads were trained on their own targets."
    elif _is_met(floor, training) and not _has_stopped(floor, uptake):
        pairing, finding = PAIRED, "The heads were trained on their own targets."
    else:
        finding = "The heads learned their targets at some time, but may not all see them now."
    allows = tuple(regime for regime in BY_REDUCTION[floor.reduction] if regime in pairing)
    statistic = "lowest second moment of a head's weights"
    heads = HeadTest(statistic, floor.heads, floor.root) if floor.heads else None
    is_suspect = floor.second_moment is not None and floor.second_moment < _AT_FLOOR
    return Examination(allows, f"{finding} {facts}", heads, is_suspect)


def _require(count: int, fewest: int, what: str) -> None:
    if count < fewest:
        raise CannotTell(f"the test needs {fewest:,} {what} and has {count:,}")


def _from_signs_alone(cause: str, outputs: Outputs, signs: Signs) -> Examination:
    facts = f"Only the heads' weights can be tested, because {cause}. {signs_in_words(signs)}"
    if _were_taught(signs, outputs, *_SIGN_CHANCES_ALONE):
        return Examination(PAIRED, f"The heads were trained on their own targets. {facts}")
    return Examination(REGIMES.all, f"It does not rule a broadcast out. {facts}")


def _shows_broadcast(floor: Floor, uptake: Uptake, signs: Signs) -> bool:
    """Two of three nearly independent statistics must say so, or one beyond all doubt."""
    second, momentum = floor.second_moment, floor.momentum
    is_quiet = floor.is_settled and second is not None and second < _QUIET
    is_still = (
        momentum is not None
        and momentum.chance_below(_MOMENTUM_ALLOWANCE) < _WITNESS_CHANCE
        and momentum.over_root < _BELOW_ROOT
    )
    if is_still and momentum and max(momentum.level, momentum.over_root) < _SILENT:
        return True
    least, most = _ROOT_SLOPE
    leans_paired = min(uptake.push_chance, signs.chance) < _LEANING_CHANCE
    chance = uptake.chance if least < uptake.root_slope < most and not leans_paired else 1
    return is_quiet + is_still + (chance < _WITNESS_CHANCE) >= 2 or chance < _PROOF_CHANCE


def _were_taught(signs: Signs, outputs: Outputs, chance: float, adjusted_chance: float) -> bool:
    return (
        signs.chance < chance
        and signs.adjusted_chance < adjusted_chance
        and score(outputs.root.head, outputs.target) > _ROOT_SCORE
    )


def _is_met(floor: Floor, training: Training) -> bool:
    """Signs outlast the training that made them, so inherited weights must show new noise."""
    second, momentum = floor.second_moment, floor.momentum
    if second is not None and second < _AT_FLOOR:
        return False
    least, most = _MOMENTUM_AT_FLOOR
    is_noisy = momentum is not None and momentum.over_biases > least and momentum.whole_level < most
    return training.from_scratch or is_noisy


def _has_stopped(floor: Floor, uptake: Uptake) -> bool:
    """Whether both statistics of the last few steps speak against what the heads once learned."""
    is_low = floor.momentum is not None and floor.momentum.over_root < _BELOW_ROOT
    return is_low and uptake.chance < _PROOF_CHANCE


def _reduction_is_current(floor: Floor, terms: int) -> bool:
    """Whether the momentum is closer to this reduction than to the other, `terms`**2 away."""
    return floor.momentum is not None and 1 / terms < floor.momentum.over_root < terms
