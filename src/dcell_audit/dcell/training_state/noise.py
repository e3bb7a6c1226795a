"""The noise in a head's gradient, as a multiple of what paired targets must leave there.

With a term's outputs a, its head h and the targets y, one step's gradient of the head's weights is

    c * [ mean(a) * (mean(h) - mean(y)) + cov(a, h - y) ]

and that of its bias is c * (mean(h) - mean(y)). A broadcast has cov(a, h) as the last term.
Over n samples, cov(a, h - y) varies from step to step by cov(a * (h - y)) / n. Every level here is
a moment of Adam's over such a covariance, so with paired targets each is at least c**2 / n, and
levels can be compared without knowing c, n, or how hard the gradients were clipped.
"""

from dataclasses import dataclass

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.training_state.moments import Adam, CannotTell
from dcell_audit.dcell.training_state.outputs import Outputs, Term, centred

# Outputs lie in [-1, 1]. Where they vary less than this, the drift of their mean over the last
# steps outweighs the noise. The root drifts less for its noise, and needs every direction.
_LEAST_VARIANCE = 0.01
_LEAST_ROOT_VARIANCE = 0.001
_FEWEST_DIRECTIONS, _MOST_DIRECTIONS = 3, 12
# A unit's noise is predicted only where the samples give it to within this share.
_LOOSEST_PREDICTION = 0.35


@dataclass(frozen=True)
class Momentum:
    """`exp_avg` along directions that each carry the same noise."""

    values: Array  # [directions], scaled so that their mean square is a level
    draws: Array  # [directions, samples]: each sample's part in that noise, of variance 1

    @property
    def level(self) -> float:
        return float(np.mean(self.values**2))

    @property
    def kurtosis(self) -> float:
        """About one over the share of the samples that make the noise."""
        return float(np.mean(np.mean(self.draws**2, 0) ** 2))


@dataclass(frozen=True)
class HeadNoise:
    # Without the direction in which a broadcast pulls. None if too few directions vary.
    momentum: Momentum | None
    whole_level: float  # of the momentum with that direction
    quietest: float  # the lowest level of any weight's `exp_avg_sq`, erring high
    own_share: float  # how much of the predicted noise comes from h and not from y


def head_noise(term: Term, outputs: Outputs, adam: Adam) -> HeadNoise:
    weight = adam.of(f"linear_heads.{term.number}.weight")
    units, samples = term.units.shape
    moves, head = centred(term.units, outputs.batch_size), term.head[:samples]
    error = head - outputs.target[:samples]

    squares = (moves * error) ** 2
    predicted, doubt = squares.mean(1), squares.std(1) / samples**0.5
    usable = (moves.var(1) > _LEAST_VARIANCE) & (doubt < _LOOSEST_PREDICTION * predicted)
    levels = weight.second[:units][usable] / (predicted - doubt)[usable]
    quietest = levels.min() if len(levels) >= _FEWEST_DIRECTIONS else np.inf
    own_share = float(np.mean((moves * head) ** 2) / squares.mean())

    basis = whitening(moves, error)
    if len(basis) < _FEWEST_DIRECTIONS:
        return HeadNoise(None, np.nan, float(quietest), own_share)
    whole = _momentum(basis, centred_momentum(term, adam), moves * error, adam)
    pull = basis @ (moves @ head)
    across = np.linalg.qr(pull[:, None], mode="complete").Q[:, 1:].T
    momentum = Momentum(across @ whole.values, across.astype(np.float32) @ whole.draws)
    return HeadNoise(momentum, whole.level, float(quietest), own_share)


def centred_momentum(term: Term, adam: Adam) -> Array:
    """The part of a head's `exp_avg` that averages c * cov(a, h - y), or c * cov(a, h)."""
    weight, bias = (adam.of(f"linear_heads.{term.number}.{name}") for name in ("weight", "bias"))
    return np.asarray(weight.first[: len(term.units)] - term.units.mean(1) * bias.first)


def root_momentum(checkpoint: Checkpoint, outputs: Outputs, adam: Adam) -> Momentum:
    """The root's head alone has few directions, so its BatchNorm's shift and gain are added.

    Their gradients have the same form, with the head's derivative by each in place of a.
    """
    term = outputs.root
    units, samples = term.units.shape
    head, norm = f"linear_heads.{term.number}", f"subsystems.{term.number}.batch_norm"
    gain, shift, weights = (
        checkpoint.array(checkpoint.tensors[name]).reshape(-1, 1)[:units].astype(np.float32)
        for name in (f"{norm}.weight", f"{norm}.bias", f"{head}.weight")
    )
    # Dividing by the size of the weights puts the derivatives on the scale of the outputs.
    size = float(np.sqrt(np.mean(weights**2)))
    slope = weights / size * (1 - term.units**2)
    normed = (np.arctanh(term.units.clip(-0.9999, 0.9999)) - shift) / gain
    features = np.concatenate([term.units, slope, slope * normed])

    sizes = {f"{head}.weight": 1.0, f"{norm}.bias": size, f"{norm}.weight": size}
    first = np.concatenate([adam.of(name).first[:units] / by for name, by in sizes.items()])
    first -= features.mean(1) * adam.of(f"{head}.bias").first
    moves = centred(features, outputs.batch_size)
    error = (term.head - outputs.target)[:samples]
    basis = whitening(moves, error, _LEAST_ROOT_VARIANCE, len(moves))
    if len(basis) < _FEWEST_DIRECTIONS:
        raise CannotTell("the root, which is the control, hardly varies on these samples")
    return _momentum(basis, first, moves * error, adam)


def independent_draws(momenta: list[Momentum], samples_averaged: float) -> float:
    """The degrees of freedom of the momenta's pooled level.

    They are fewer than the directions, since heads share their batches and few samples may
    make a head's noise.
    """
    draws = np.concatenate([momentum.draws for momentum in momenta])
    shared = np.sum((draws @ draws.T / draws.shape[1]) ** 2)
    lumpy = np.mean(np.sum(draws**2, 0) ** 2) / samples_averaged
    return float(len(draws) ** 2 / (shared + lumpy))


def pooled_level(momenta: list[Momentum]) -> float:
    """A geometric mean, which a few restless heads do not move. It is free of bias under noise."""
    directions = np.array([len(momentum.values) for momentum in momenta])
    # The logarithm of a mean of d squares is too low by about 1 / d.
    logs = np.log([momentum.level for momentum in momenta]) + 1 / directions
    return float(np.exp(np.average(logs, weights=directions)))


def whitening(
    moves: Array,
    error: Array,
    least_variance: float = _LEAST_VARIANCE,
    most: int = _MOST_DIRECTIONS,
) -> Array:
    """Rows that pick the directions in which `moves` vary most, and give each a noise of 1."""
    variances, directions = np.linalg.eigh((moves @ moves.T).astype(np.float64) / len(error))
    kept = directions[:, variances > least_variance][:, -most:].T
    draws = kept.astype(np.float32) @ moves * error
    noises, turns = np.linalg.eigh((draws @ draws.T).astype(np.float64) / len(error))
    real = noises > 1e-6 * noises.max(initial=0)  # the rest is float32's rounding
    return np.asarray((turns[:, real] / np.sqrt(noises[real])).T @ kept)


def _momentum(basis: Array, first: Array, draws: Array, adam: Adam) -> Momentum:
    return Momentum(basis @ first * adam.steps_averaged**0.5, basis.astype(np.float32) @ draws)
