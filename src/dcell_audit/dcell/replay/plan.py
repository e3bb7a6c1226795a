"""Which terms each sample changes. A plan needs no weights, so checkpoints share it.

In evaluation mode a term's output depends only on the deleted genes below it. Most terms lie above
none of a sample's genes and keep their wild-type output. Most of the others lie above just one,
and share their output with every sample that deletes that gene. Each distinct case is a *state*.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dcell_audit.core.arrays import Array, ranges
from dcell_audit.dcell.replay.device import Map, on_threads
from dcell_audit.dcell.replay.hierarchy import Hierarchy

# Every term's first states are the wild type and its probes: copies that get rounding noise.
PROBES = 32
FIXED = 1 + PROBES
# Bounds on one chunk, which bound the memory of a pass.
_CHUNK_SAMPLES = 40_000
_CHUNK_ANNOTATIONS = 1_200_000
_DENSE_ROWS = 1024
# Past this many deleted annotations per term, tracking changes costs more than it saves.
_DENSE_ABOVE = 0.25
_SEVERAL = -1
_SAMPLE_BITS = 16


@dataclass(frozen=True)
class Deletions:
    """The distinct deleted genes of each sample, as indices into the hierarchy's genes."""

    sample: Array  # ascending
    gene: Array


@dataclass(frozen=True)
class LayerStates:
    """The states of a layer's terms, term by term.

    A state differs from the wild type by a sum of *sources*. These are numbered: the states of each
    term's children, term by term; then each term's own genes.
    """

    counts: Array  # states per term, the fixed ones included
    sources: int
    changed: Array  # the states that are not fixed, those with the most sources first
    rounds: list[Array]  # round k has source k of each changed state that has so many
    weights: Array  # [states, k]: the sample weights summed per state, zero for the fixed states

    @cached_property
    def firsts(self) -> Array:
        """Where each term's states begin, with its wild type."""
        return np.asarray(self.counts.cumsum() - self.counts)


@dataclass(frozen=True)
class DenseChunk:
    """Samples that change so many terms that plain matrix products are faster."""

    deletions: Deletions
    weights: Array  # [samples, k]


@dataclass(frozen=True)
class Plan:
    sparse: list[list[LayerStates]]  # at least one chunk, which gives wild type and probes
    dense: list[DenseChunk]


class _Touched(NamedTuple):
    """The samples that change a term."""

    sample: Array
    cause: Array  # the sample's one gene below the term, or _SEVERAL
    state: Array
    states: int


def make_plan(hierarchy: Hierarchy, deletions: Deletions, weights: Array) -> Plan:
    """Split the samples into chunks. `weights` is [samples, k] and is carried along by state."""
    per_gene = np.bincount(np.concatenate(hierarchy.genes), minlength=len(hierarchy.gene_names))
    load = np.bincount(deletions.sample, per_gene[deletions.gene], len(weights))
    is_dense = load > _DENSE_ABOVE * len(hierarchy.units)

    def chunks(samples: Array, count: int) -> list[tuple[Deletions, Array]]:
        parts = np.array_split(samples, count) if count else []
        return [(select(deletions, part), weights[part]) for part in parts]

    light, heavy = np.flatnonzero(~is_dense), np.flatnonzero(is_dense)
    count = 1 + int(max(len(light) / _CHUNK_SAMPLES, load[light].sum() / _CHUNK_ANNOTATIONS))
    with on_threads() as spread:
        sparse = [_Planner(hierarchy, *chunk).layers(spread) for chunk in chunks(light, count)]
    dense = [DenseChunk(*chunk) for chunk in chunks(heavy, -(-len(heavy) // _DENSE_ROWS))]
    return Plan(sparse, dense)


def select(deletions: Deletions, samples: Array) -> Deletions:
    starts = np.searchsorted(deletions.sample, samples)
    lengths = np.searchsorted(deletions.sample, samples, side="right") - starts
    renumbered = np.repeat(np.arange(len(samples)), lengths)
    return Deletions(renumbered, deletions.gene[ranges(starts, lengths)])


class _Planner:
    """Follows one chunk of samples up the hierarchy."""

    def __init__(self, hierarchy: Hierarchy, deletions: Deletions, weights: Array) -> None:
        self.hierarchy = hierarchy
        self.genes = len(hierarchy.gene_names)
        self.deleters = deletions.sample[deletions.gene.argsort(kind="stable")].astype("i4")
        self.deleter_counts = np.bincount(deletions.gene, minlength=self.genes)
        self.deleter_starts = self.deleter_counts.cumsum() - self.deleter_counts
        self.weights = np.ascontiguousarray(weights.T)
        self.touched: dict[int, _Touched] = {}

    def layers(self, spread: Map) -> list[LayerStates]:
        layers: list[LayerStates] = []
        for stage in self.hierarchy.stages:
            layers += spread(self._states, [self.hierarchy.layers[at] for at in stage.layers])
            for term in stage.spent:
                del self.touched[term]
        return layers

    def _links(self, terms: list[int]) -> tuple[Array, Array, Array, int]:
        """One link per input that a sample changes: (term, sample) as a key, cause and source.

        The last result is the number of sources.
        """
        keys, causes, sources, offset = [], [], [], 0
        for slot, term in enumerate(terms):
            for child in map(self.touched.__getitem__, self.hierarchy.children[term]):
                keys.append(child.sample + (slot << _SAMPLE_BITS))
                causes.append(child.cause)
                sources.append(child.state + offset)
                offset += child.states
        slots = np.arange(len(terms), dtype="i4") << _SAMPLE_BITS
        own = [self.hierarchy.genes[term] for term in terms]
        genes = np.concatenate(own, dtype="i4")
        hits = self.deleter_counts[genes]
        deleters = self.deleters[ranges(self.deleter_starts[genes], hits)]
        keys.append(slots.repeat([len(g) for g in own]).repeat(hits) + deleters)
        causes.append(genes.repeat(hits))
        sources.append(np.arange(offset, offset + len(genes), dtype="i4").repeat(hits))

        # Sorting keys with their positions packed in is several times faster than argsort.
        packed = np.concatenate(keys, dtype="i8") << 32
        packed |= np.arange(len(packed))
        packed.sort()
        order = packed & 0xFFFFFFFF
        cause, source = np.concatenate(causes).take(order), np.concatenate(sources).take(order)
        return packed >> 32, cause, source, offset + len(genes)

    def _states(self, terms: list[int]) -> LayerStates:
        key, cause, source, sources = self._links(terms)
        same_pair = key[1:] == key[:-1]
        first = np.concatenate([key[:1] >= 0, ~same_pair]).nonzero()[0]
        disagreeing = (same_pair & (cause[1:] != cause[:-1])).nonzero()[0]
        pair, cause = key.take(first), cause.take(first)
        cause[first.searchsorted(disagreeing, side="right") - 1] = _SEVERAL
        slot, sample = pair >> _SAMPLE_BITS, pair & (2**_SAMPLE_BITS - 1)

        # Among the samples that reach a term through the same one gene, one stands for all.
        position = np.arange(len(pair))
        case = slot * (self.genes + 1) + (cause + 1)
        examples = np.empty(len(terms) * (self.genes + 1), np.int32)
        examples[case] = position
        example = np.where(cause == _SEVERAL, position, examples.take(case))
        kept = (example == position).nonzero()[0]
        changed = np.arange(len(kept)) + FIXED * (slot.take(kept) + 1)
        position[kept] = changed
        state = position.take(example)

        term_bounds = slot.searchsorted(np.arange(len(terms) + 1))
        counts = np.diff(kept.searchsorted(term_bounds)) + FIXED
        local = (state - (counts.cumsum() - counts).take(slot)).astype("i4")
        narrow, spans = sample.astype("i4"), pairwise(term_bounds.tolist())
        for term, span, count in zip(terms, spans, counts.tolist(), strict=True):
            rows = slice(*span)
            self.touched[term] = _Touched(narrow[rows], cause[rows], local[rows], count)

        lengths = np.append(first, len(key)).take(kept + 1) - first.take(kept)
        order = np.argsort(-lengths, kind="stable")
        starts = first.take(kept.take(order))
        still_adding = len(kept) - np.bincount(lengths).cumsum()[:-1]
        weights = [np.bincount(state, row.take(sample), counts.sum()) for row in self.weights]
        return LayerStates(
            counts=counts,
            sources=sources,
            changed=changed.take(order),
            rounds=[source.take(starts[:n] + k) for k, n in enumerate(still_adding.tolist())],
            weights=np.stack(weights).T,
        )
