"""Repeat a run's validations from its checkpoints, finding its samples, batches and precision."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.core.errors import InputError, reading
from dcell_audit.core.progress import checkpoint_done
from dcell_audit.core.rules import Problem
from dcell_audit.dcell import rules
from dcell_audit.dcell.fit import miss
from dcell_audit.dcell.log import Log
from dcell_audit.dcell.replay.batching import Batching, EpochTargets, batchings, epoch_targets
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.evaluation import evaluate
from dcell_audit.dcell.replay.hierarchy import Hierarchy
from dcell_audit.dcell.replay.logged import LoggedValidation, is_logged, validations
from dcell_audit.dcell.replay.plan import Deletions, Plan, make_plan
from dcell_audit.dcell.replay.recomputed import REPRODUCED, Doubt, Losses, Recomputed
from dcell_audit.dcell.replay.samples import Samples
from dcell_audit.dcell.replay.splits import Split
from dcell_audit.files.torch_archive import tensor_checksums
from dcell_audit.runs.model import Job
from dcell_audit.runs.trainer import Trainer

_log = logging.getLogger(__name__)

# torchcell ignores a deleted gene that its graph lacks. More than this share is another dataset.
_UNKNOWN_IN_DATASET = 0.05
# Copies differ only in a few scores of Lightning's callbacks. Other weights differ in thousands.
_MANY_TENSORS, _NO_WEIGHTS = 1000, 30
_WITH_OPTIMIZER = 1.5  # times the size; Adam's two moments triple it


class _Setup(NamedTuple):
    """One way in which the run may have validated."""

    split: Split
    batching: Batching
    precision: str


@dataclass
class Replayer:
    job: Job
    logs: Mapping[int, Log]  # by the number of the part
    splits: tuple[Split, ...]
    device: str
    problems: dict[Path, list[Problem]] = field(default_factory=dict)  # by checkpoint
    digests: dict[Path, str] = field(default_factory=dict)  # of what was really evaluated
    latest: Checkpoint | None = None  # kept, since opening a large one again takes a second
    _plans: dict[object, tuple[Plan, EpochTargets]] = field(default_factory=dict)
    _seen: dict[tuple[int | None, bytes], int] = field(default_factory=dict)  # with the file's size
    _checksums: list[frozenset[bytes]] = field(default_factory=list)
    _favourite: _Setup | None = None

    def replay(self) -> list[Recomputed]:
        found = []
        for path in self.job.checkpoints:
            try:
                with reading(path):
                    if not self._is_copy(path):
                        found.append(self._replay(Checkpoint(path)))
            except InputError as error:
                _log.info("Could not replay %s: %s.", path, error.cause, exc_info=error.__cause__)
                self.problems[path] = [Problem.of(rules.CHECKPOINT_UNUSABLE, error)]
            checkpoint_done()
        return sorted(filter(None, found), key=lambda point: (point.part, point.step))

    def _is_copy(self, path: Path) -> bool:
        """A quick test that spares opening a large checkpoint a second time."""
        own = tensor_checksums(path)
        is_copy = len(own) > _MANY_TENSORS and any(
            len(own ^ other) <= _NO_WEIGHTS for other in self._checksums
        )
        self._checksums.append(own)
        return is_copy and not self.problems

    def _replay(self, checkpoint: Checkpoint) -> Recomputed | None:
        progress, path = checkpoint.progress, checkpoint.path
        if not (logged := validations(self.logs, progress)):
            within = is_logged(self.logs, progress)
            cause = (
                f"the logs hold no validation {'of' if within else 'and no training up to'} its "
                f"weights (epoch {progress.epoch}, step {progress.step})"
            )
            rule = rules.CHECKPOINT_UNVALIDATED if within else rules.CHECKPOINT_UNUSABLE
            self.problems[path] = [Problem(rule, path, cause)]
            return None
        # A run saves its last weights under up to three names. A restart saves others at that step.
        identity = progress.step, b"".join(layer.head.tobytes() for layer in checkpoint.weights)
        size = path.stat().st_size  # a copy with the optimizer's state is worth a second replay
        if size < _WITH_OPTIMIZER * self._seen.get(identity, 0):
            _log.info("%s has the weights of a checkpoint that was already replayed.", path)
            return None
        self._seen[identity] = size
        if self.latest is None or (progress.step or 0) > (self.latest.progress.step or 0):
            self.latest = checkpoint
        best, least = None, math.inf
        for setup in self._setups(checkpoint, logged):
            distance, found = self._evaluate(checkpoint, setup, logged)
            _log.info(
                "Replayed %s on %s in %s with %s: the primary loss is off by %.2g of its value.",
                *(path, setup.split.path, setup.precision, setup.batching, distance),
            )
            if best is None or distance < least:
                best, least, self._favourite = found, distance, setup
            if distance <= REPRODUCED:
                break
        return best

    def _setups(self, checkpoint: Checkpoint, logged: list[LoggedValidation]) -> list[_Setup]:
        """Those of the splits whose size fits the checkpoint's count of batches, or else of all."""
        setups = [
            _Setup(split, batching, precision)
            for trainer in dict.fromkeys(one.log.trainer for one in reversed(logged))
            for split in self.splits
            for batching in self._batchings(checkpoint, split, trainer)
            for precision in _precisions(trainer, batching)
        ]
        fitting = {setup.split for setup in setups if setup.batching.fits}
        splits = [split for split in self.splits if split in fitting] or self.splits
        refusals = {split: _refusal(checkpoint.hierarchy, split) for split in splits}
        usable = [s for s in setups if s.split in refusals and not refusals[s.split]]
        if not usable:
            self.problems[checkpoint.path] = list(filter(None, refusals.values()))
        return sorted(dict.fromkeys(usable), key=lambda setup: setup != self._favourite)

    def _batchings(self, checkpoint: Checkpoint, split: Split, trainer: Trainer) -> list[Batching]:
        size = trainer.batch_size or checkpoint.batch_size
        if not size:
            raise ValueError("neither it nor the config gives the batch size")
        # Each restart of a job adds its ranks' logs anew, so they bound the count only once.
        ranks = 1 + len(self.job.other_ranks) if len(self.logs) == 1 else 1
        return batchings(split.size, size, checkpoint.progress.validation_batches, trainer, ranks)

    def _evaluate(
        self, checkpoint: Checkpoint, setup: _Setup, logged: list[LoggedValidation]
    ) -> tuple[float, Recomputed]:
        """The step as recomputed, and how far its primary loss is from the closest logged one."""
        split, batching, precision = setup
        hierarchy, samples = checkpoint.hierarchy, split.samples()
        key = hierarchy.fingerprint, split, batching
        if key not in self._plans:
            targets = epoch_targets(samples.target, batching)
            plan = make_plan(hierarchy, deletions(hierarchy, samples), targets.weights)
            self._plans = {**dict(list(self._plans.items())[-1:]), key: (plan, targets)}
        if split.in_dataset:
            self.digests[split.path] = samples.digest

        result = evaluate(hierarchy, checkpoint.weights, *self._plans[key], precision, self.device)
        self.digests[checkpoint.path] = checkpoint.digest
        low, high = result.legacy_range
        doubt = Doubt(
            precision,
            result.primary_spread,
            result.auxiliary_spread,
            batching.batch_size,
            batching.ranks,
            batching.ranks_known,
            batching.fits,
            (high - low) / 2,
            samples.looks_sorted,
        )
        losses = Losses.of(result.errors, hierarchy.term_names)

        def distance(one: LoggedValidation) -> float:
            return min((miss(losses.primary, value) for value in one.values()), default=math.inf)

        closest = min(reversed(logged), key=distance)
        in_several_parts = len({one.part for one in logged}) > 1
        return distance(closest), Recomputed(
            checkpoint.path,
            closest.part,
            closest.stage,
            closest.step,
            losses,
            checkpoint.progress.epoch,
            doubt,
            split.path,
            may_be_elsewhere=in_several_parts or checkpoint.path in self.job.guessed_checkpoints,
        )


def _precisions(trainer: Trainer, batching: Batching) -> list[str]:
    """The arithmetic that the run may have used, the likeliest first."""
    declared, on_gpu = trainer.precision, trainer.on_gpu
    full = {True: ["tf32", "float32"], False: ["float32"], None: ["float32", "tf32"]}[on_gpu]
    if declared is None:
        return [*full, "bfloat16", "float16"]
    if declared.startswith("16"):  # on a CPU, Lightning takes bfloat16 in its place
        return ["float16"] if on_gpu else ["float16", "bfloat16"]
    if "bf16" in declared:
        return ["bfloat16"]
    return full[:1] if batching.ranks > 1 else full  # with several ranks neither would be exact


def _refusal(hierarchy: Hierarchy, split: Split) -> Problem | None:
    try:
        samples = split.samples()
    except InputError as error:
        return Problem.of(rules.SAMPLES_UNUSABLE, error)
    unknown = np.flatnonzero(gene_indices(hierarchy, samples) < 0).tolist()
    if len(unknown) <= _UNKNOWN_IN_DATASET * len(samples.names) * split.in_dataset:
        return None
    examples = ", ".join(samples.names[index] for index in unknown[:3])
    cause = f"{len(unknown):,} of its {len(samples.names):,} genes are not in the run's model"
    return Problem(rules.UNKNOWN_GENES, split.path, f"{cause}, such as {examples}")


def gene_indices(hierarchy: Hierarchy, samples: Samples) -> Array:
    index = {name.upper(): number for number, name in enumerate(hierarchy.gene_names)}
    return np.array([index.get(name, -1) for name in samples.names], np.int64)


def deletions(hierarchy: Hierarchy, samples: Samples) -> Deletions:
    gene, genes = gene_indices(hierarchy, samples)[samples.gene], len(hierarchy.gene_names)
    pairs = np.sort((samples.sample * genes + gene)[gene >= 0])
    distinct = pairs[np.diff(pairs, prepend=-1) > 0]
    return Deletions(distinct // genes, distinct % genes)
