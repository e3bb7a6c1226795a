"""Repeat a run's validations from its checkpoints, finding its samples and its precision."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.errors import InputError, reading
from dcell_audit.dcell.replay.batching import Batching, EpochTargets, epoch_targets, possible_ranks
from dcell_audit.dcell.replay.checkpoint import Checkpoint, moment
from dcell_audit.dcell.replay.evaluation import evaluate
from dcell_audit.dcell.replay.hierarchy import Hierarchy
from dcell_audit.dcell.replay.plan import Deletions, Plan, make_plan
from dcell_audit.dcell.replay.recomputed import REPRODUCED, Doubt, Losses, Recomputed
from dcell_audit.dcell.replay.samples import Samples
from dcell_audit.dcell.replay.splits import Split
from dcell_audit.runs.metrics import TRAINER_STEP
from dcell_audit.runs.model import Problem, Run

_OTHER_RANKS = 0.05  # their usual effect on the primary loss
# torchcell ignores a deleted gene that its graph lacks. More than this is another dataset.
_UNKNOWN_IN_DATASET = 0.05


@dataclass
class Replayer:
    run: Run
    splits: tuple[Split, ...]
    device: str
    problems: list[Problem] = field(default_factory=list)
    digests: dict[Path, str] = field(default_factory=dict)  # of what was really evaluated
    _plans: dict[object, tuple[Plan, EpochTargets]] = field(default_factory=dict)
    _evaluated: set[tuple[int, bytes]] = field(default_factory=set)
    _favourite: tuple[Split, str] | None = None

    def replay(self) -> list[Recomputed]:
        best: dict[int, Recomputed] = {}
        reproduced: set[object] = set()
        for path in self.run.checkpoints:
            try:
                with reading(path):
                    # A run saves its last weights under up to three names.
                    saved_at = moment(path) or path
                    found = None if saved_at in reproduced else self._replay(Checkpoint(path))
            except InputError as error:
                self.problems.append(Problem.of("checkpoint-unusable", error))
                continue
            if found:
                best[found.step] = min(best.get(found.step, found), found, key=self._miss)
                if self._is_as_close_as_possible(found):
                    reproduced.add(saved_at)
        return [best[step] for step in sorted(best)]

    def _replay(self, checkpoint: Checkpoint) -> Recomputed | None:
        step = self._logged_step(checkpoint)
        identity = step, b"".join(layer.head.tobytes() for layer in checkpoint.weights)
        if identity in self._evaluated:
            return None
        self._evaluated.add(identity)
        best = None
        for split, precision in self._candidates(checkpoint):
            found = self._evaluate(checkpoint, step, split, precision)
            if best is None or self._miss(found) < self._miss(best):
                best, self._favourite = found, (split, precision)
            if self._miss(found) <= REPRODUCED:
                break
        return best

    def _is_as_close_as_possible(self, found: Recomputed) -> bool:
        """Whether a replay is as close as rounding or other ranks let any be."""
        assert found.doubt
        noise = found.doubt.primary if found.doubt.one_rank else _OTHER_RANKS
        return self._miss(found) <= max(noise, REPRODUCED)

    def _logged_step(self, checkpoint: Checkpoint) -> int:
        history, primary = self.run.history, self.run.primary_metric("val")
        steps = history.aligned(primary)[0].step.tolist() if primary else []
        if (
            history.axis == TRAINER_STEP
            and checkpoint.progress.step is not None
            and checkpoint.progress.step in steps
        ):
            return checkpoint.progress.step
        if len(steps) == 1 and not any(name.startswith("train") for name in history.series):
            return int(steps[0])  # Lightning logs a run that only validates at step 0
        if history.axis != TRAINER_STEP or checkpoint.progress.step is None:
            in_epoch = [
                step for step in steps if history.epoch_at(step) == checkpoint.progress.epoch
            ]
            if in_epoch:
                return int(in_epoch[-1])
        raise ValueError(
            f"the logs hold no validation MSE for its weights "
            f"(epoch {checkpoint.progress.epoch}, step {checkpoint.progress.step})"
        )

    def _miss(self, found: Recomputed) -> float:
        logged = self.run.history.at(self.run.primary_metric("val") or "", found.step)
        misses = [abs(found.losses.primary / value - 1) for value, _ in logged if value]
        return min(filter(math.isfinite, misses), default=math.inf)

    def _candidates(self, checkpoint: Checkpoint) -> Iterator[tuple[Split, str]]:
        """The splits whose size fits the checkpoint's count of batches, or else all of them."""
        fitting = [split for split in self.splits if self._ranks(checkpoint, split)]
        pairs = [
            (split, precision)
            for split in fitting or self.splits
            for precision in self._precisions()
        ]
        refusal_of = cache(partial(self._refusal, checkpoint.hierarchy))
        refusals, tried = [], False
        for split, precision in sorted(pairs, key=lambda pair: pair != self._favourite):
            if refusal := refusal_of(split):
                refusals.append(refusal)
            else:
                tried = True
                yield split, precision
        if not tried:
            self.problems += refusals

    def _refusal(self, hierarchy: Hierarchy, split: Split) -> Problem | None:
        try:
            samples = split.samples()
        except InputError as error:
            return Problem.of("samples-unusable", error)
        unknown = np.flatnonzero(_gene_indices(hierarchy, samples) < 0).tolist()
        if len(unknown) <= _UNKNOWN_IN_DATASET * len(samples.names) * split.in_dataset:
            return None
        examples = ", ".join(samples.names[index] for index in unknown[:3])
        cause = f"{len(unknown):,} of its {len(samples.names):,} genes are not in the run's model"
        return Problem("unknown-genes", split.path, f"{cause}, such as {examples}")

    def _precisions(self) -> list[str]:
        """The arithmetic that the run may have used, the likeliest first."""
        declared, on_gpu = self.run.settings.precision, self.run.settings.on_gpu
        full = {True: ["tf32", "float32"], False: ["float32"], None: ["float32", "tf32"]}[on_gpu]
        if declared is None:
            return [*full, "bfloat16", "float16"]
        if declared.startswith("16"):  # on a CPU, Lightning takes bfloat16 in its place
            return ["float16"] if on_gpu else ["float16", "bfloat16"]
        if "bf16" in declared:
            return ["bfloat16"]
        return full[:1] if (self.run.settings.ranks or 1) > 1 else full  # neither would be exact

    def _batch_size(self, checkpoint: Checkpoint) -> int:
        if size := self.run.settings.batch_size or checkpoint.batch_size:
            return size
        raise ValueError("neither it nor the config gives the batch size")

    def _ranks(self, checkpoint: Checkpoint, split: Split) -> list[int]:
        """The numbers of ranks with which the run may have validated on this split."""
        declared = self.run.settings.ranks
        if checkpoint.progress.validation_batches is None:
            return [declared] if declared else [self.run.other_ranks + 1, self.run.other_ranks + 2]
        possible = possible_ranks(
            split.size, self._batch_size(checkpoint), checkpoint.progress.validation_batches
        )
        return [n for n in possible if (n == declared if declared else n > self.run.other_ranks)]

    def _evaluate(
        self, checkpoint: Checkpoint, step: int, split: Split, precision: str
    ) -> Recomputed:
        ranks = self._ranks(checkpoint, split) or [self.run.settings.ranks or 1]
        hierarchy, samples = checkpoint.hierarchy, split.samples()
        batching = Batching(self._batch_size(checkpoint), ranks[0])
        key = hierarchy.fingerprint, split, batching
        if key not in self._plans:
            targets = epoch_targets(samples.target, batching)
            plan = make_plan(hierarchy, _deletions(hierarchy, samples), targets.weights)
            self._plans = {**dict(list(self._plans.items())[-1:]), key: (plan, targets)}
        if split.in_dataset:
            self.digests[split.path] = samples.digest

        result = evaluate(hierarchy, checkpoint.weights, *self._plans[key], precision, self.device)
        self.digests[checkpoint.path] = checkpoint.digest
        doubt = Doubt(
            precision,
            result.primary_spread,
            result.auxiliary_spread,
            batching.ranks,
            ranks == [1],
            result.legacy_range,
            samples.looks_sorted,
        )
        losses = Losses.of(result.errors, hierarchy.term_names)
        return Recomputed(
            checkpoint.path, "val", step, losses, checkpoint.progress.epoch, doubt, split.path
        )


def _gene_indices(hierarchy: Hierarchy, samples: Samples) -> Array:
    index = {name.upper(): number for number, name in enumerate(hierarchy.gene_names)}
    return np.array([index.get(name, -1) for name in samples.names], np.int64)


def _deletions(hierarchy: Hierarchy, samples: Samples) -> Deletions:
    gene, genes = _gene_indices(hierarchy, samples)[samples.gene], len(hierarchy.gene_names)
    pairs = np.sort((samples.sample * genes + gene)[gene >= 0])
    distinct = pairs[np.diff(pairs, prepend=-1) > 0]
    return Deletions(distinct // genes, distinct % genes)
