"""One part of a Group-DRO run, with all that the sources of evidence may look at."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.group_dro.groups import GROUPS
from dcell_audit.group_dro.identities import table
from dcell_audit.group_dro.settings import GroupDroSettings
from dcell_audit.runs.history import History
from dcell_audit.runs.model import Part

Adjustments = dict[int, list[float]]  # the adj of each training epoch, where it is known


@dataclass(frozen=True)
class Case:
    number: int
    part: Part
    settings: GroupDroSettings
    earlier: tuple[History, ...]  # of the parts before it

    @property
    def history(self) -> History:
        return self.part.history

    @cached_property
    def epochs(self) -> list[int]:
        return sorted(set(self.history.aligned("train_avg_actual_loss")[0].step.tolist()))

    @cached_property
    def adjustments(self) -> Adjustments:
        if not self.settings.automatic_adjustment:
            return dict.fromkeys(range(max(self.epochs, default=-1) + 1), self.settings.adj)
        known = {0: self.settings.adj}
        for history in (*self.earlier, self.history):  # each epoch logs the next one's
            steps, values = table(history, *(f"group_{group}_adj" for group in GROUPS))
            known.update(zip((steps + 1).tolist(), values.tolist(), strict=True))
        return known

    @cached_property
    def leaky(self) -> list[int]:
        """The epochs in which PEAL 0.1.0 would have leaked, or may have."""
        return [e for e in self.epochs if self.settings.would_leak(self.adjustments.get(e, [1]))]

    def evidence(
        self,
        source: str,
        strength: Strength,
        allows: tuple[str, ...],
        reason: str,
        batches: Path | None = None,
    ) -> Evidence:
        file = str(batches) if batches else None
        steps = self.part.steps
        return Evidence(source, strength, allows, steps, reason, self.number, file, bool(batches))
