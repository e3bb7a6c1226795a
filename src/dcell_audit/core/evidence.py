"""What one source says about the objective of one part of a run."""

from dataclasses import dataclass
from enum import StrEnum


class Strength(StrEnum):
    """How far evidence is believed, from least to most. Stronger evidence overrules weaker."""

    DECLARED = "declared"  # a claim of the config. It can be contradicted, but decides nothing.
    INFERRED = "inferred"  # from the run's circumstances: its date, its commit, a switch
    OBSERVED = "observed"  # from what the run logged or printed, under a stated assumption
    PROVEN = "proven"  # from recomputation, the checkpoint's training state, or torch's warning


@dataclass(frozen=True)
class ValueTest:
    """A logged value, tested against its recomputation under each regime.

    `distances` and `tolerance` are relative. None stands for NaN or infinity.
    """

    metric: str
    step: int
    logged: float | None
    recomputed: dict[str, float | None]
    distances: dict[str, float | None]
    tolerance: float | None


@dataclass(frozen=True)
class HeadTest:
    """The gradient noise of each head, as a multiple of the least that paired targets leave."""

    statistic: str  # what was measured, in words
    heads: tuple[float, ...]  # ascending; 1 is the floor
    root: float | None  # the control, which is paired under every regime


@dataclass(frozen=True)
class Evidence:
    """What one source says, without regard to any other."""

    source: str  # "config", "console", "replay", ...
    strength: Strength
    allows: tuple[str, ...]  # the regimes that it leaves standing
    steps: tuple[int, int] | None  # the first and last step that it speaks for, where known
    reason: str
    part: int = 1  # the number of the run's part that it speaks for
    file: str | None = None
    recomputed: bool = False  # it comes from a checkpoint or from captures
    overruled: bool = False  # stronger evidence rules out all that it allows
    test: ValueTest | None = None
    heads: HeadTest | None = None
