"""A random hierarchy, and triple knockouts to train on."""

from dataclasses import dataclass

import numpy as np

from calibration.scenario import Scenario

# Terms and annotations per stratum, as shares: a small hierarchy, and the yeast one.
_SMALL = [3, 14, 12, 8, 4], [300, 260, 240, 130, 50]
_YEAST = (
    [3, 630, 530, 392, 336, 290, 212, 130, 62, 54, 13, 2],
    [5487, 9311, 17596, 11602, 6006, 4109, 2381, 1984, 746, 660, 76, 28],
)
_FEWEST_YEAST_GENES = 4
_ANNOTATIONS_PER_TERM = 23
_VALIDATION_SAMPLES = 2000


@dataclass(frozen=True)
class Samples:
    deleted: np.ndarray  # [samples, 3]
    target: np.ndarray


@dataclass(frozen=True)
class Problem:
    """Terms are numbered from the root down, so a child's number is above its parents'."""

    strata: list[np.ndarray]
    children: list[list[int]]
    genes: list[np.ndarray]
    units: list[int]
    training: Samples
    validation: Samples


def make_problem(scenario: Scenario) -> Problem:
    random = np.random.default_rng([scenario.seed, 1])
    is_yeast = scenario.terms > 1000
    terms, annotations = map(np.array, _YEAST if is_yeast else _SMALL)
    ends = np.round(terms.cumsum() / terms.sum() * (scenario.terms - 1)).astype(int)
    strata = np.split(np.arange(scenario.terms), [1, *(ends[:-1] + 1)])
    total = min(_ANNOTATIONS_PER_TERM * scenario.terms, 9 * scenario.genes, scenario.genes**2 / 40)
    total, fewest = (annotations.sum(), _FEWEST_YEAST_GENES) if is_yeast else (total, 1)
    children, genes = [[] for _ in range(scenario.terms)], [np.zeros(0, int)]
    for depth, share in enumerate(annotations / annotations.sum(), 1):
        sizes = random.lognormal(0, 1.6 if depth > 1 else 0.2, len(strata[depth]))
        sizes = (sizes / sizes.sum() * share * total).round().clip(fewest, 0.37 * scenario.genes)
        pull = np.arange(1, len(strata[depth - 1]) + 1) ** -0.6
        for term, size in zip(strata[depth].tolist(), sizes.astype(int), strict=True):
            genes.append(random.choice(scenario.genes, size, replace=False))
            parents = {random.choice(strata[depth - 1], p=pull / pull.sum())}
            if depth > 2 and random.random() < 0.27:
                parents.add(random.choice(strata[random.integers(2, depth)]))
            for parent in parents:
                children[parent].append(term)
    units = [int(np.clip(np.ceil(0.3 * len(own)), 20, scenario.widest)) for own in genes]
    return Problem(strata, children, genes, units, *_samples(scenario, genes, random))


def _samples(scenario: Scenario, genes: list[np.ndarray], random) -> tuple[Samples, Samples]:
    training = scenario.steps_per_epoch * scenario.samples_per_step
    count = training + _VALIDATION_SAMPLES
    # Steps of under a third of the way round the list of genes never meet the same gene twice.
    gaps = random.integers(1, scenario.genes // 3, (count, 3))
    gaps[:, 0] = random.integers(scenario.genes, size=count)
    deleted = gaps.cumsum(1) % scenario.genes
    effect, noise = random.normal(size=scenario.genes), random.normal(size=count)
    if scenario.skewed:
        effect -= np.bincount(np.concatenate(genes), minlength=scenario.genes).clip(0, 3)
        noise = random.standard_t(4, count)
    signal = effect[deleted].sum(1)
    signal = (signal - signal.mean()) / signal.std()
    target = scenario.signal**0.5 * signal + (1 - scenario.signal) ** 0.5 * noise / noise.std()
    target = (scenario.target_mean + scenario.target_spread * target).astype(np.float32)
    return (
        Samples(deleted[:training], target[:training]),
        Samples(deleted[training:], target[training:]),
    )
