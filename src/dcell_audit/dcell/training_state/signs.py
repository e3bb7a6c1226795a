"""The sign test: do more heads rise with the targets than chance allows?

A broadcast loss is the same for a head and for its mirror image, so it leaves each sign to a coin.
"""

from dataclasses import dataclass

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.dcell.training_state.outputs import Outputs, Term

# A head has one vote for each half of a standard error in its covariance, up to this many.
_MOST_VOTES = 8


@dataclass(frozen=True)
class Signs:
    positive: int
    heads: int  # those that vary at all
    chance: float  # of so many votes, from fair coins
    # The same after taking out what can bend the coin. Heads that had to travel to the targets'
    # mean all answer any deletion in one direction, and the targets may do so too.
    adjusted_chance: float


def sign_test(outputs: Outputs) -> Signs:
    plain = np.array([score(term.head, outputs.target) for term in outputs.heads])
    adjusted = np.array([score(_undisturbed(term), outputs.target) for term in outputs.heads])
    return Signs(
        int(np.sum(plain > 0)), int(np.count_nonzero(plain)), chance(plain), chance(adjusted)
    )


def score(head: Array, target: Array) -> float:
    """The covariance of two centred series, in standard errors."""
    products = head.astype(np.float64) * target
    spread = np.linalg.norm(products)
    return float(products.sum() / spread) if spread else 0.0


def chance(scores: Array) -> float:
    """The exact chance of at least as many positive votes, had each sign been tossed."""
    votes = np.ceil(2 * np.abs(scores)).clip(max=_MOST_VOTES).astype(int)
    totals = np.ones(1)
    for count in votes.tolist():
        totals = (np.pad(totals, (0, count)) + np.pad(totals, (count, 0))) / 2
    return float(totals[votes[scores > 0].sum() :].sum())


def _undisturbed(term: Term) -> Array:
    basis = term.disturbance.astype(np.float64)
    fit = np.linalg.lstsq(basis @ basis.T, basis @ term.head)[0]
    return np.asarray(term.head - fit @ basis)
