"""Simulate runs, test their checkpoints, and print the rates that docs/training-state.md gives.

Fails if a verdict is wrong, or if fewer than 90% of the long runs are decided.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from calibration.scenario import BROADCASTS, draw, hard_cases, yeast_like
from calibration.simulate import simulate
from calibration.trials import RIGHT_INPUTS, Trial, trials

_DECIDED_SHARE = 0.9
_HARD_SEEDS, _YEAST_SEEDS = 500, 900


def is_long(trial: Trial) -> bool:
    """The last checkpoint of a run with at least 3,000 steps and 40 terms."""
    return trial.steps == trial.scenario.steps >= 3000 and trial.scenario.terms >= 40


_GROUPS: dict[str, Callable[[Trial], bool]] = {
    "Long runs": is_long,
    "Long runs, paired": lambda t: is_long(t) and t.scenario.regime not in BROADCASTS,
    "Long runs, broadcast": lambda t: is_long(t) and t.scenario.regime in BROADCASTS,
    "Long runs, warm start": lambda t: is_long(t) and bool(t.scenario.warm_start),
    "Long runs, target mean 0.8": lambda t: is_long(t) and t.scenario.target_mean > 0.5,
    "Long runs, clipped at 0.1 or less": lambda t: is_long(t) and t.scenario.clip <= 0.1,
    "20 terms, 3,000 steps or more": lambda t: t.scenario.terms < 40 and t.steps >= 3000,
    "1,000 to 2,000 steps": lambda t: 1000 <= t.steps < 3000,
    "Under 1,000 steps": lambda t: t.steps < 1000,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m calibration", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs are kept, and found again")
    parser.add_argument("--first-seed", type=int, default=3000, help="lower ones set the method")
    parser.add_argument("--runs", type=int, default=110)
    parser.add_argument("--yeast", action="store_true", help="add two runs of 2,655 terms")
    args = parser.parse_args()

    def tried(scenarios):
        found = []
        for scenario in scenarios:
            print(f"Run {scenario.seed}", file=sys.stderr)
            simulate(scenario, args.folder / str(scenario.seed))
            found += trials(scenario, args.folder / str(scenario.seed))
        return found

    drawn = tried(map(draw, range(args.first_seed, args.first_seed + args.runs)))
    hard = tried(hard_cases(_HARD_SEEDS))
    yeast = tried(
        map(yeast_like, (_YEAST_SEEDS, _YEAST_SEEDS + 1), ("legacy", "mean") * args.yeast)
    )

    right = [trial for trial in drawn if trial.inputs == RIGHT_INPUTS]
    print("| Checkpoints | Tests | Decided | Wrong |\n|---|---|---|---|")
    for name, belongs in _GROUPS.items():
        _print_row(name, list(filter(belongs, right)))
    for inputs in dict.fromkeys(trial.inputs for trial in drawn if trial.inputs != RIGHT_INPUTS):
        _print_row(f"Long runs, {inputs}", [t for t in drawn if t.inputs == inputs and is_long(t)])
    _print_row("Built to mislead, all inputs", hard)
    _print_row("2,655 terms", [t for t in yeast if t.inputs == RIGHT_INPUTS and is_long(t)])
    _print_row("All checkpoints, all inputs", drawn + hard + yeast)

    wrong = [trial for trial in drawn + hard + yeast if trial.is_wrong]
    for trial in wrong:
        print(f"\nWrong: {trial}")
    decided = [trial.found.decides for trial in right if is_long(trial)]
    return int(bool(wrong) or sum(decided) < _DECIDED_SHARE * len(decided))


def _print_row(name: str, group: list[Trial]) -> None:
    if group:
        decided, wrong = sum(t.found.decides for t in group), sum(t.is_wrong for t in group)
        print(f"| {name} | {len(group):,} | {decided:,} ({decided / len(group):.0%}) | {wrong} |")


sys.exit(main())
