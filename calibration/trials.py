"""Test each checkpoint of a simulated run, with the right inputs and with wrong ones."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from calibration.scenario import Scenario
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.samples import read_sample_table
from dcell_audit.dcell.training_state.examination import Examination, examine
from dcell_audit.dcell.training_state.training import Training

RIGHT_INPUTS = "training samples"


@dataclass(frozen=True)
class Trial:
    scenario: Scenario
    steps: int
    inputs: str
    found: Examination

    @property
    def is_wrong(self) -> bool:
        return self.scenario.regime not in self.found.allows


def trials(scenario: Scenario, folder: Path) -> Iterator[Trial]:
    train, val = (read_sample_table(folder / f"{name}.csv") for name in ("train", "val"))
    shuffled = np.random.default_rng(0).permutation(val.target)
    settings = scenario.alpha, scenario.batch_size, scenario.ranks
    for steps in scenario.checkpoints:
        path = folder / f"step={scenario.first_step + steps}.ckpt"
        full, weights_only = Checkpoint(path), Checkpoint(path)
        weights_only.optimizers = []
        training = Training.of(full, *settings, resumed_at=scenario.first_step)
        variants = {
            RIGHT_INPUTS: (full, train, training),
            "validation samples": (full, val, training),
            "shuffled targets": (full, replace(val, target=shuffled), training),
            "targets times 10": (full, replace(val, target=val.target * 10), training),
            "targets over 10": (full, replace(val, target=val.target / 10), training),
            "taken for one rank": (full, val, replace(training, ranks=1)),
            "four times the ranks": (full, val, replace(training, ranks=4 * training.ranks)),
            "weights only": (weights_only, train, training),
        }
        for inputs, arguments in variants.items():
            yield Trial(scenario, steps, inputs, examine(*arguments))
