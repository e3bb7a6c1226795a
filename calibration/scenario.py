"""What a simulated run is like. One seed fixes everything."""

from dataclasses import dataclass, replace

import numpy as np

REGIMES = ("sum", "mean", "legacy", "sum-broadcast", "mean-broadcast")
BROADCASTS = ("legacy", "sum-broadcast", "mean-broadcast")
WARM_UP_STEPS = 1000
# Every run also leaves a checkpoint at each of these steps that it passes.
_EARLY_CHECKPOINTS = (100, 300, 1000, 3000)


@dataclass(frozen=True)
class Scenario:
    seed: int
    regime: str
    terms: int = 42
    genes: int = 1200
    steps: int = 3000
    batch_size: int = 64
    ranks: int = 1
    accumulation: int = 1
    steps_per_epoch: int = 100
    precision: str = "32-true"
    alpha: float = 0.3
    signal: float = 0.1  # the share of the targets' variance that the genes explain
    target_mean: float = 0.0
    target_spread: float = 0.06
    skewed: bool = False  # heavy-tailed noise, and much-annotated genes lower the target
    clip: float = 10.0
    rate: float = 1e-3
    final_rate: float = 1e-3  # reached along a cosine
    warm_start: str | None = None  # the regime that trained the first weights
    resumed: bool = False  # a warm start that also keeps the optimizer and the count of steps
    widest: int = 40  # units; the paper's rule would give large terms hundreds

    @property
    def samples_per_step(self) -> int:
        return self.batch_size * self.ranks * self.accumulation

    @property
    def first_step(self) -> int:
        return WARM_UP_STEPS * self.resumed

    @property
    def checkpoints(self) -> list[int]:
        return [step for step in _EARLY_CHECKPOINTS if step < self.steps] + [self.steps]


def draw(seed: int) -> Scenario:
    random = np.random.default_rng([seed, 0])

    def one_of(*choices):
        return choices[random.integers(len(choices))]

    regime = one_of("sum", "mean", "sum", "mean", "legacy", *BROADCASTS)
    terms = one_of(20, 20, 40, 40, 42, 42, 42, 50, 60, 80, 120, 300)
    steps = one_of(100, 600, 2000, 3000, 3000, 3000, 3000, 3000, 4000, 5000, 10_000)
    rate = one_of(1e-3, 1e-3, 1e-3, 1e-3, 3e-3, 5e-4)
    other_pairing = one_of("sum", "mean") if regime in BROADCASTS else one_of(*BROADCASTS)
    return Scenario(
        seed=seed,
        regime=regime,
        terms=terms,
        genes=90 if terms == 20 else one_of(400, 1200, 1200, 2500),
        steps=min(steps, 3000) if terms > 100 else steps,
        batch_size=one_of(32, 48, 64, 128) if terms <= 60 else one_of(32, 48),
        ranks=one_of(1, 2, 2, 3, 4),
        accumulation=one_of(1, 1, 1, 1, 1, 2),
        steps_per_epoch=one_of(25, 50, 100, 100, 100, 200),
        precision=one_of("32-true", "32-true", "bf16-mixed", "bf16-mixed", "16-mixed"),
        alpha=one_of(0.3, 0.3, 0.3, 0.3, 0.1, 1.0),
        signal=one_of(0.0, 0.02, 0.07, 0.07, 0.3, 0.75, 0.9),
        target_mean=one_of(0.0, 0.0, 0.0, 0.0, -0.05, 0.8),
        target_spread=one_of(0.06, 0.06, 0.06, 0.15),
        skewed=one_of(False, False, True),
        clip=one_of(10.0, 10.0, 10.0, 10.0, 1.0, 0.1, 0.01),
        rate=rate,
        final_rate=rate * one_of(1, 1, 1, 0.1, 0.01),
        warm_start=one_of(None, None, None, None, None, other_pairing),
    )


def hard_cases(first_seed: int) -> list[Scenario]:
    """Runs that are built to mislead the test, each with a paired and with a broadcast loss."""
    cases = []
    for regime, other in [("mean", "legacy"), ("legacy", "mean"), ("sum-broadcast", "sum")]:
        base = Scenario(0, regime, ranks=2, batch_size=32)
        inherited = replace(base, warm_start=other, signal=0.5, steps=1000)
        cases += [
            # Weights that barely move keep what the other loss taught them.
            *(replace(inherited, rate=rate, final_rate=rate) for rate in (1e-6, 1e-5, 1e-4)),
            replace(inherited, resumed=True),
            replace(base, steps_per_epoch=2),
            replace(base, steps_per_epoch=8),
            replace(base, target_mean=0.8, signal=0.9, skewed=True),
            replace(base, target_mean=-0.5, signal=0.9, skewed=True),
            replace(base, rate=1e-2, final_rate=1e-2),
        ]
    cases.append(Scenario(0, "mean", warm_start="sum-broadcast", resumed=True, steps=1000))
    return [replace(case, seed=seed) for seed, case in enumerate(cases, first_seed)]


def yeast_like(seed: int, regime: str) -> Scenario:
    """The real runs' terms, ranks and precision, with narrower terms and a ninth of the batch.

    There is a ninth of the genes too, so that a batch reaches a term as often as in the real runs.
    """
    return Scenario(
        seed, regime, terms=2655, genes=705, batch_size=64, ranks=4, precision="bf16-mixed"
    )
