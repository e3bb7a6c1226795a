"""The result of recomputing one DCell step, as plain numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from dcell_audit.core.results import TermDistortion
from dcell_audit.dcell.regimes import WITH_AUXILIARY
from dcell_audit.losses.regimes import HeadErrors

# A primary loss this close, relatively, shows that samples and arithmetic are the run's own.
REPRODUCED = 1e-5
_TERMS_SHOWN = 10


@dataclass(frozen=True)
class Losses:
    primary: float
    primary_broadcast: float  # what the primary loss would be, had it broadcast too
    auxiliary: dict[str, float]  # by regime
    gap: tuple[float, float, float]  # reduction, broadcast and root, before alpha
    distorted: tuple[TermDistortion, ...]

    @classmethod
    def of(cls, errors: HeadErrors, term_names: Sequence[str]) -> Self:
        worst = (-abs(errors.covariance)).argsort(stable=True)[:_TERMS_SHOWN]
        reduction, broadcast, root = map(float, errors.gap())
        mse, grid = errors.mse.tolist(), errors.grid.tolist()
        return cls(
            float(errors.primary),
            grid[errors.root],
            {regime: float(errors.auxiliary(regime)) for regime in WITH_AUXILIARY},
            (reduction, broadcast, root),
            tuple(TermDistortion(term_names[t], mse[t], grid[t]) for t in worst.tolist()),
        )


@dataclass(frozen=True)
class Doubt:
    """What a checkpoint's replay cannot know about the validation that it repeats."""

    precision: str
    primary: float  # the relative spread that another kernel's rounding would cause
    auxiliary: float
    batch_size: int  # on each rank
    ranks: int
    ranks_known: bool  # from the config, the other ranks' logs or the count of batches
    fits_batches: bool  # all the samples make just the number of batches that the run had
    broadcast_reach: float  # the most that any order of the samples lets a broadcast move a mean
    looks_sorted: bool

    @property
    def one_rank(self) -> bool:
        return self.ranks == 1 and self.ranks_known


@dataclass(frozen=True)
class Objection:
    """A step at which the recorder's guard found the wrong objective."""

    source: Path
    part: int
    step: int
    found: str
    broadcast: bool


@dataclass(frozen=True)
class Recomputed:
    source: Path
    part: int  # the number of the part that logged the step
    stage: str
    step: int
    losses: Losses
    epoch: int | None = None
    doubt: Doubt | None = None  # none for a capture, which holds what reached the loss
    samples: Path | None = None
    resolution: float = 0  # relative, where the loss itself was computed in a narrow format
    may_be_elsewhere: bool = False  # its weights may be those of another part or another run
