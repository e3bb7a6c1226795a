"""Simulate a run into a folder, unless it is there already."""

import json
from dataclasses import asdict
from pathlib import Path

from calibration.problem import make_problem
from calibration.saving import write_checkpoint, write_samples
from calibration.scenario import Scenario
from calibration.training import Training


def simulate(scenario: Scenario, folder: Path) -> None:
    if (folder / "truth.json").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    problem = make_problem(scenario)
    write_samples(folder / "train.csv", problem.training)
    write_samples(folder / "val.csv", problem.validation)
    training = Training(scenario, problem)
    for step in training.run():
        write_checkpoint(folder / f"step={step}.ckpt", training, step)
    (folder / "truth.json").write_text(json.dumps(asdict(scenario), indent=1))
