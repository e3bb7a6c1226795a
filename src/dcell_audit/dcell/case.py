"""One part of a DCell run, with all that the sources of evidence may look at."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.core.results import Finding
from dcell_audit.dcell.fit import Fit
from dcell_audit.dcell.identity import Identity, check_identity
from dcell_audit.dcell.log import Log
from dcell_audit.dcell.regimes import REGIMES
from dcell_audit.dcell.replay.recomputed import Objection, Recomputed
from dcell_audit.dcell.replay.splits import Split
from dcell_audit.files.git import Revision
from dcell_audit.runs.model import Part

if TYPE_CHECKING:
    from dcell_audit.dcell.replay.checkpoint import Checkpoint


@dataclass(frozen=True)
class Inputs:
    """What the caller gave besides the runs."""

    splits: tuple[Split, ...] = ()  # none turns checkpoint replay off
    device: str = "cpu"
    fix: Revision | None = None  # the commit that fixed the loss


class Caveat(NamedTuple):
    """Why a part may be undecided. If it is, not even --trust-config lets it pass."""

    reason: str


@dataclass
class Case:
    number: int
    part: Part
    log: Log
    inputs: Inputs
    is_torchcells_trainer: bool
    fits: list[Fit] = field(default_factory=list)  # the recomputed steps that are this part's
    # The replayed checkpoints that are this part's, even if the replay missed, and one still open.
    checkpoints: list[Recomputed] = field(default_factory=list)
    opened: "Checkpoint | None" = None
    wants_training_samples: bool = False  # a source had only those of validation
    objections: list[Objection] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # a source adds what else it has read

    @cached_property
    def identity(self) -> Identity:
        return check_identity(self.log)

    def evidence(
        self, source: str, strength: Strength, allows: Iterable[str], reason: str, **details: Any
    ) -> Evidence:
        """Evidence that speaks for this whole part, unless `steps` says otherwise."""
        details.setdefault("steps", self.part.steps)
        allowed = REGIMES.ordered(allows)
        return Evidence(source, strength, allowed, reason=reason, part=self.number, **details)


Testimony = Iterable[Evidence | Caveat | Finding]
Source = Callable[[Case], Testimony]
