"""The result of recomputing one DCell step, as plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from dcell_audit.core.results import TermDistortion

if TYPE_CHECKING:
    from dcell_audit.losses.regimes import HeadErrors

REGIMES = ("sum", "mean", "legacy")
# A primary loss this close, relatively, shows that samples and arithmetic are the run's own.
REPRODUCED = 1e-5
_TERMS_SHOWN = 10


@dataclass(frozen=True)
class Losses:
    primary: float
    auxiliary: dict[str, float]  # by regime
    gap: tuple[float, float, float]  # reduction, broadcast and root, before alpha
    distorted: tuple[TermDistortion, ...]

    @classmethod
    def of(cls, errors: "HeadErrors", term_names: Sequence[str]) -> Self:
        worst = (-abs(errors.covariance)).argsort(stable=True)[:_TERMS_SHOWN]
        reduction, broadcast, root = map(float, errors.gap())
        mse, grid = errors.mse.tolist(), errors.grid.tolist()
        return cls(
            float(errors.primary),
            {regime: float(errors.auxiliary(regime)) for regime in REGIMES},
            (reduction, broadcast, root),
            tuple(TermDistortion(term_names[t], mse[t], grid[t]) for t in worst.tolist()),
        )


@dataclass(frozen=True)
class Doubt:
    """What a checkpoint's replay cannot know about the validation that it repeats."""

    precision: str
    primary: float  # the relative spread that another kernel's rounding would cause
    auxiliary: float
    ranks: int
    one_rank: bool  # known for certain
    legacy_range: tuple[float, float]  # over every order and batching of the samples
    looks_sorted: bool


@dataclass(frozen=True)
class Recomputed:
    source: Path
    stage: str
    step: int
    losses: Losses
    epoch: int | None = None
    doubt: Doubt | None = None  # none for a capture, which holds what reached the loss
    samples: Path | None = None
    resolution: float = 0  # relative, where the loss itself was computed in a narrow format
