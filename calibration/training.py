"""Train a scenario's model with Adam, as torchcell's trainer does under DDP."""

from collections.abc import Iterator

import numpy as np

from calibration import kernels
from calibration.problem import Problem
from calibration.scenario import BROADCASTS, WARM_UP_STEPS, Scenario
from dcell_audit.core.arrays import ranges

_DROPPED_BITS = {"32-true": 0, "bf16-mixed": 16, "16-mixed": 13}
_WARM_UP_RATE = 5e-4  # at least, so that there is something to inherit


class Training:
    def __init__(self, scenario: Scenario, problem: Problem) -> None:
        self.scenario, self.problem = scenario, problem
        self.random = np.random.default_rng([scenario.seed, 2])
        self.bits = _DROPPED_BITS[scenario.precision]
        self.layout = _layout(problem)
        self.children = np.array([child for own in problem.children for child in own])
        annotated = np.concatenate(problem.genes)
        self.annotations = annotated.argsort()
        self.gene_bounds = np.searchsorted(np.sort(annotated), np.arange(scenario.genes + 1))

        size, units = self.layout[-1, [kernels.LINKS, kernels.OUTPUT]]
        self.weights = self.random.uniform(-1e-3, 1e-3, size).astype(np.float32)
        for term, width in enumerate(problem.units):
            _, _, vectors, head_bias = kernels.parts(self.weights, self.layout, term)
            vectors[kernels.GAIN], vectors[kernels.SHIFT] = 1, 0
            vectors[kernels.HEAD] = self.random.uniform(-1, 1, width) / width**0.5
            head_bias[0] = self.random.uniform(-1, 1) / width**0.5
        self.operands = self.weights.copy()
        self.gradient, self.first, self.second = np.zeros((3, size), np.float32)
        self.running = np.array([np.zeros(units), np.ones(units)], np.float32)
        self.batches_seen = 0
        samples = scenario.samples_per_step
        shapes = [(units, samples)] * 3 + [(units, samples // scenario.batch_size)]
        self.work = tuple(np.zeros(s, np.float32) for s in [*shapes, (scenario.terms, samples)])

    def run(self) -> Iterator[int]:
        """Train, and yield each step that is to leave a checkpoint."""
        scenario = self.scenario
        if scenario.warm_start:
            for step, batch in zip(range(1, WARM_UP_STEPS + 1), self._batches(), strict=False):
                self._step(scenario.warm_start, batch, step, max(scenario.rate, _WARM_UP_RATE))
            if not scenario.resumed:
                self.first[:] = self.second[:] = 0
        for step, batch in zip(range(1, scenario.steps + 1), self._batches(), strict=False):
            height = (1 + np.cos(np.pi * step / scenario.steps)) / 2
            rate = scenario.final_rate + height * (scenario.rate - scenario.final_rate)
            self._step(scenario.regime, batch, scenario.first_step + step, rate)
            if step in scenario.checkpoints:
                yield scenario.first_step + step

    def find_gradient(self, regime: str, batch: np.ndarray) -> None:
        size, samples = self.scenario.batch_size, self.problem.training
        network = self.layout, self.children, self._hits(samples.deleted[batch]), size, self.bits
        kernels.forward(self.weights, self.operands, *network, self.running, self.work)
        heads, target = self.work[-1], samples.target[batch]
        # Against every target of its batch, a head's gradient is that against their mean.
        seen = target.reshape(-1, size).mean(1).repeat(size) if regime in BROADCASTS else target
        counted = len(heads) - (regime != "legacy")
        weight = self.scenario.alpha / (1 if regime.startswith("sum") else counted)
        d_heads = (heads - seen) * np.float32(2 * weight / len(batch))
        d_heads[0] *= regime == "legacy"
        d_heads[0] += (heads[0] - target) * np.float32(2 / len(batch))
        kernels.backward(self.gradient, self.weights, self.operands, *network, d_heads, self.work)

    def _step(self, regime: str, batch: np.ndarray, step: int, rate: float) -> None:
        self.find_gradient(regime, batch)
        self.batches_seen += self.scenario.accumulation
        state = self.weights, self.operands, self.gradient, self.first, self.second
        kernels.adam(*state, step, rate, self.scenario.clip, self.bits)

    def _batches(self) -> Iterator[np.ndarray]:
        while True:
            order = self.random.permutation(len(self.problem.training.target))
            yield from order.reshape(self.scenario.steps_per_epoch, -1)

    def _hits(self, deleted: np.ndarray) -> np.ndarray:
        starts = self.gene_bounds[deleted.ravel()]
        counts = self.gene_bounds[deleted.ravel() + 1] - starts
        annotation = self.annotations[ranges(starts, counts)]
        sample = np.arange(len(deleted)).repeat(deleted.shape[1]).repeat(counts)
        return np.ascontiguousarray(np.stack([annotation, sample])[:, annotation.argsort()])


def _layout(problem: Problem) -> np.ndarray:
    """One row for each term, with the columns that `kernels` names, and one that ends the last."""
    rows, start, output, child, gene = [], 0, 0, 0, 0
    for units, children, genes in zip(problem.units, problem.children, problem.genes, strict=True):
        genes_start = start + units * sum(problem.units[below] for below in children)
        vectors_start = genes_start + units * max(len(genes), 1)
        rows.append([start, genes_start, vectors_start, output, units, child, gene])
        start = vectors_start + 4 * units + 1
        output, child, gene = output + units, child + len(children), gene + len(genes)
    return np.array([*rows, [start, start, start, output, 0, child, gene]])
