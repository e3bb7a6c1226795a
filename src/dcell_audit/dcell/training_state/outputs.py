"""What the terms put out in training mode, where BatchNorm uses each batch's own statistics.

Evaluation mode will not do: its running means lag behind the weights by more than the whole spread
of a term that few samples reach.
"""

import math
from dataclasses import dataclass

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.dense import dense_outputs
from dcell_audit.dcell.replay.device import Device
from dcell_audit.dcell.replay.hierarchy import Hierarchy
from dcell_audit.dcell.replay.layer import Layer
from dcell_audit.dcell.replay.plan import select
from dcell_audit.dcell.replay.rounding import Arithmetic
from dcell_audit.dcell.replay.samples import Samples
from dcell_audit.dcell.replay.validation import deletions, gene_indices
from dcell_audit.dcell.training_state.moments import CannotTell

# Only the terms above the most genes are watched. Few samples reach the others.
_WATCHED_TERMS = 128
# The noise of a head's gradient is measured on this many of its units, and samples.
_UNITS = 24
_UNIT_SAMPLES = 8192
_MOST_SAMPLES = 65_536
# Outputs over all units and samples: of a first look, which takes half a second, and of a second.
_LOOKS = 70_000_000, 560_000_000
_CHUNK_OUTPUTS = 35_000_000  # of one thread at a time, which bounds memory
# A trained root misses the targets' mean by far less than this many of their standard deviations.
_MEAN_MISS = 0.5
_UNKNOWN_GENES = 0.05  # more than this share is another dataset


@dataclass(frozen=True)
class Term:
    """One term on the samples."""

    number: int
    head: Array  # [samples], centred within each batch
    batch_means: Array  # what that took away, before the head's bias
    # [2, samples]: how far the outputs move along their mean, and how far they move at all
    disturbance: Array
    units: Array  # [units, samples]: the first outputs, on the first samples


@dataclass(frozen=True)
class Outputs:
    root: Term
    heads: list[Term]
    target: Array  # centred within each batch
    batch_size: int


def centred(values: Array, batch_size: int) -> Array:
    """`values` [..., samples] less the mean of each batch."""
    batches = values.reshape(*values.shape[:-1], -1, batch_size)
    return np.reshape(batches - batches.mean(-1, keepdims=True), values.shape)


def sample_counts(hierarchy: Hierarchy, batch_size: int, offered: int = _MOST_SAMPLES) -> list[int]:
    """How many samples to look at first and, for a large model, how many if that leaves doubt."""
    most = min(offered, _MOST_SAMPLES) // batch_size * batch_size
    wanted = (_in_batches(outputs / sum(hierarchy.units), batch_size) for outputs in _LOOKS)
    return sorted({min(count, max(most, batch_size)) for count in wanted})


def _in_batches(samples: float, batch_size: int) -> int:
    return math.ceil(samples / batch_size) * batch_size


def training_outputs(
    checkpoint: Checkpoint, samples: Samples, batch_size: int, count: int
) -> Outputs:
    """Run the model on `count` of the samples, drawn at random into whole batches."""
    hierarchy, device = checkpoint.hierarchy, Device()
    unknown = np.mean(gene_indices(hierarchy, samples) < 0)
    if unknown > _UNKNOWN_GENES:
        raise CannotTell(f"{unknown:.0%} of the samples' genes are not in the model")
    order = np.random.default_rng(0).permutation(len(samples.target))[:count]
    step = _in_batches(min(_CHUNK_OUTPUTS / sum(hierarchy.units), _UNIT_SAMPLES), batch_size)

    layers = [Layer(own, slice(None), Arithmetic("float32"), device) for own in checkpoint.weights]
    watched, deleted = _watched(hierarchy), deletions(hierarchy, samples)

    def watch(start: int) -> dict[int, tuple[Array, ...]]:
        chunk = order[start : start + step]
        terms = dense_outputs(hierarchy, layers, select(deleted, chunk), len(chunk), batch_size)
        return {
            term: _summary(outputs, head, batch_size, keep_units=start < _UNIT_SAMPLES)
            for term, outputs, head in terms
            if term in watched
        }

    with device.working() as spread:
        chunks = list(spread(watch, range(0, len(order), step)))
    root, *heads = (
        Term(term, *map(np.hstack, zip(*(chunk.pop(term) for chunk in chunks), strict=True)))
        for term in watched
    )
    outputs = Outputs(root, heads, centred(samples.target[order], batch_size), batch_size)
    _check(checkpoint, outputs, samples.target)
    return outputs


def _check(checkpoint: Checkpoint, outputs: Outputs, target: Array) -> None:
    if not all(np.isfinite(term.head).all() for term in (outputs.root, *outputs.heads)):
        raise CannotTell("the model puts out NaN or infinity")
    if np.ptp(target) == 0:
        raise CannotTell("the samples' targets are all the same")
    bias = checkpoint.array(checkpoint.tensors[f"linear_heads.{outputs.root.number}.bias"])
    predicted = float(outputs.root.batch_means.mean() + bias[0])
    if not abs(predicted - target.mean()) < _MEAN_MISS * target.std():
        raise CannotTell(
            f"the samples' targets average {target.mean():.2g} and the model predicts "
            f"{predicted:.2g}: they are on another scale, or training has not settled"
        )


def _watched(hierarchy: Hierarchy) -> list[int]:
    """The root, then the terms with the most annotations at or below them."""
    below = [float(len(genes)) for genes in hierarchy.genes]
    for stratum in hierarchy.strata:
        for term in stratum:
            below[term] += sum(below[child] for child in hierarchy.children[term])
    others = [term for term in range(len(below)) if term != hierarchy.root]
    return [hierarchy.root, *sorted(others, key=lambda term: -below[term])[:_WATCHED_TERMS]]


def _summary(outputs: Array, head: Array, batch_size: int, keep_units: bool) -> tuple[Array, ...]:
    """A `Term`'s arrays, for one chunk of samples."""
    moves = centred(outputs, batch_size)
    sizes = np.sqrt(np.einsum("us,us->s", moves, moves))
    return (
        centred(head, batch_size),
        head.reshape(-1, batch_size).mean(1),
        np.stack([outputs.mean(1) @ moves, centred(sizes, batch_size)]),
        outputs[:_UNITS, : len(head) * keep_units].copy(),
    )
