"""How much of the signal in its term's outputs a head has taken up, or is being pushed to.

With paired targets, cov(a, y) = cov(a, h) - gradient / c, however far training has come. Under a
broadcast the right side is zero. This needs a real signal in the samples, but no quiet moments, so
it decides runs whose moments are still loud from their first steps.
"""

from dataclasses import dataclass

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.dcell.training_state.moments import Adam
from dcell_audit.dcell.training_state.noise import centred_momentum, whitening
from dcell_audit.dcell.training_state.outputs import Outputs, Term, centred
from dcell_audit.dcell.training_state.signs import chance

# The uptake is 1 with paired targets. The rest of the way is for the error in c.
_ENOUGH = 0.75


@dataclass(frozen=True)
class Uptake:
    short: int  # the heads that have not taken up enough
    heads: int
    chance: float  # of so many, if the typical head had
    push_chance: float  # of so many momenta that push toward the signal, if none did
    root_slope: float  # of the targets on the root's prediction; 1 if they are what it learned


def measure_uptake(adam: Adam, outputs: Outputs, scale: float) -> Uptake:
    """`scale` is c, after clipping."""
    signal, learned, pushed = np.array([_parts(t, outputs, adam) for t in outputs.heads]).T
    shortfall = (_ENOUGH * signal - learned - pushed / scale)[signal != 0]
    root = outputs.root.head
    return Uptake(
        int(np.sum(shortfall > 0)),
        len(shortfall),
        chance(_scores(shortfall)),
        chance(_scores(pushed[signal != 0])),
        float(root @ outputs.target / (root @ root)),
    )


def _parts(term: Term, outputs: Outputs, adam: Adam) -> tuple[float, float, float]:
    """cov(a, y), cov(a, h) and minus the momentum, each along the first."""
    samples = term.units.shape[1]
    moves, target = centred(term.units, outputs.batch_size), outputs.target[:samples]
    basis = whitening(moves, target)
    products = basis.astype(np.float32) @ (moves * target)
    signal = products.mean(1)
    learned = basis @ (moves @ term.head[:samples]) / samples
    pushed = -basis @ centred_momentum(term, adam)
    # A sample's product with itself is no signal. Without it, shuffled targets give zero.
    strength = signal @ signal - len(signal) / samples
    return strength, learned @ signal, pushed @ signal


def _scores(values: Array) -> Array:
    """Scaled so that the typical head has half of the most votes."""
    return np.asarray(2 * values / np.median(np.abs(values))) if values.any() else values
