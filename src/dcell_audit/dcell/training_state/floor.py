"""Hold the heads' gradient noise against the floor that paired targets leave under it.

docs/training-state.md derives the floor and gives the rates that these thresholds reach.
"""

import math
from dataclasses import dataclass

import numpy as np

from dcell_audit.core.rules import finite
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.training_state import noise
from dcell_audit.dcell.training_state.moments import Adam, CannotTell
from dcell_audit.dcell.training_state.outputs import Outputs
from dcell_audit.dcell.training_state.training import Training

# Only heads that explain little are measured. What they leave of the targets is the same whether
# the samples are those of training, of validation, or shuffled.
_FLAT = 0.25
_FEWEST_HEADS = 8
_MOST_MOMENTA = 64  # more add little, since they share their batches
_FEWEST_SAMPLES_IN_NOISE = 8  # a head's noise is far from normal if fewer make it
# Sum and mean weigh a head differently by the number of heads. The weight that the biases show must
# be within this share of the way, in logarithms, from one to the other.
_WEIGHT_DOUBT = 1 / 3
# Biases this much noisier than the root's momentum still remember the first steps.
_UNSETTLED = 3


@dataclass(frozen=True)
class MomentumLevel:
    """The heads' pooled `exp_avg`, which speaks for the last 20 steps or so."""

    level: float  # as a multiple of the floor
    over_biases: float  # of the floor that the biases show, which no count of ranks can lower
    whole_level: float  # as `level`, with the direction in which a broadcast pulls
    over_root: float  # as a multiple of what the root's momentum implies
    freedom: float  # its degrees of freedom

    def chance_below(self, floor: float) -> float:
        """At most this often does noise that is `floor` on average come out so low (Chernoff)."""
        share = min(self.level / floor, 1)
        return math.pow(share * math.exp(1 - share), self.freedom / 2)


@dataclass(frozen=True)
class Floor:
    reduction: str
    weight: float  # of a head in the loss, as measured
    heads: tuple[float, ...]  # each head's lowest `exp_avg_sq`, as a multiple; ascending
    root: float | None  # the same for the root
    momentum: MomentumLevel | None  # None if too few heads can be measured
    is_settled: bool
    scale: float  # c, after clipping

    @property
    def quiet_heads(self) -> int:
        """One odd head, or a few, must not decide."""
        return max(4, len(self.heads) // 10 + 1)

    @property
    def second_moment(self) -> float | None:
        """The level that the quiet heads stay under."""
        return self.heads[self.quiet_heads - 1] if len(self.heads) >= _FEWEST_HEADS else None


def measure_floor(
    checkpoint: Checkpoint, adam: Adam, outputs: Outputs, training: Training
) -> Floor:
    biases = np.array([adam.of(f"linear_heads.{t.number}.bias").second[0] for t in outputs.heads])
    root_bias = adam.of(f"linear_heads.{outputs.root.number}.bias").second[0]
    if not (root_bias and biases.all()):
        raise CannotTell("some heads received no gradient")
    measured = math.sqrt(np.median(biases) / root_bias)
    reduction, weight = _reduction(measured, training.alpha, len(checkpoint.hierarchy.units) - 1)

    # The floor is the least of several levels. Each is right or too high, for causes of its own:
    # the settings miss clipping, the biases remember the first steps, and the root's are noisy.
    accumulation = max(training.batches / adam.steps, 1)
    samples = training.batch_size * training.ranks * accumulation
    from_settings = (2 * weight) ** 2 / samples
    from_biases = float(np.quantile(biases, 0.1) / outputs.target.var())
    steady = min(from_settings, from_biases)
    from_root = noise.root_momentum(checkpoint, outputs, adam).level * weight**2

    # An epoch draws without replacement, so the noise of its steps adds up to nothing.
    epoch = max((training.batches_per_epoch or math.inf) / accumulation, 1)
    faded = adam.beta1**epoch
    left_in_momentum = max(1 - adam.steps_averaged / epoch * (1 - faded) / (1 + faded), 1e-9)
    # Steps of an earlier part, with another loss, may have added nothing.
    own_share = (1 - adam.beta2 ** training.own_steps(adam.steps)) / (1 - adam.beta2**adam.steps)
    # Where clipping leaves few steps any weight, some weights are quiet by chance, the root's too.
    control = noise.head_noise(outputs.root, outputs, adam).quietest * weight**2
    floor = min(steady, from_root, control) * own_share * max(1 - 1 / epoch, 1e-9)

    heads = [noise.head_noise(term, outputs, adam) for term in outputs.heads]
    heads = [head for head in heads if head.own_share < _FLAT]
    levels = sorted(head.quietest / floor for head in heads if math.isfinite(head.quietest))
    momentum = _momentum(
        heads,
        samples * adam.steps_averaged,
        steady * left_in_momentum,
        from_root,
        from_biases * left_in_momentum,
    )
    scale = math.sqrt(min(steady, from_root / left_in_momentum) * samples)
    is_settled = from_biases < _UNSETTLED * from_root / left_in_momentum
    return Floor(
        reduction, measured, tuple(levels), finite(control / floor), momentum, is_settled, scale
    )


def _reduction(measured: float, alpha: float, heads: int) -> tuple[str, float]:
    weights = {"sum": alpha, "mean": alpha / heads}
    fitting = [
        (name, weight)
        for name, weight in weights.items()
        if abs(math.log(measured / weight)) < _WEIGHT_DOUBT * math.log(heads)
    ]
    if not fitting:
        raise CannotTell(
            f"Adam's moments give each head a weight of {measured:.2g} in the loss, which fits "
            f"neither sum ({alpha:.2g}) nor mean ({alpha / heads:.2g})"
        )
    return fitting[0]


def _momentum(
    heads: list[noise.HeadNoise],
    samples_averaged: float,
    floor: float,
    from_root: float,
    from_biases: float,
) -> MomentumLevel | None:
    usable = [
        (head.momentum, head.whole_level)
        for head in heads
        if head.momentum
        and head.momentum.kurtosis * _FEWEST_SAMPLES_IN_NOISE
        < min(head.momentum.draws.shape[1], samples_averaged / 2)
    ][:_MOST_MOMENTA]
    if len(usable) < _FEWEST_HEADS:
        return None
    momenta, whole = [one for one, _ in usable], float(np.median([level for _, level in usable]))
    level = noise.pooled_level(momenta)
    freedom = noise.independent_draws(momenta, samples_averaged)
    return MomentumLevel(
        level / floor, level / from_biases, whole / floor, level / from_root, freedom
    )
