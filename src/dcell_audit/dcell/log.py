"""A history, read as a DCell run's: its stages, and each stage's loss in its two terms."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dcell_audit.dcell.metrics import is_per_step
from dcell_audit.dcell.settings import Settings
from dcell_audit.runs.history import History, Series
from dcell_audit.runs.metrics import is_result
from dcell_audit.runs.trainer import Trainer

_FLOAT32_ERROR = 1e-6  # relative: a few roundings


class Terms(NamedTuple):
    primary: Series
    auxiliary: Series  # before alpha


@dataclass(frozen=True, eq=False)
class Log:
    history: History
    settings: Settings
    trainer: Trainer

    @cached_property
    def stages(self) -> list[str]:
        """Training first."""
        found = {name.partition("/")[0] for name in self.history.series if is_result(name)}
        return sorted(found, key=lambda stage: (not stage.startswith("train"), stage))

    @property
    def validation_stages(self) -> list[str]:
        return [stage for stage in self.stages if stage[:3] == "val" and not is_per_step(stage)]

    def mse_metric(self, stage: str) -> str | None:
        """The logged MSE that a stage's primary loss should equal, if there is one.

        In training the two are of different weights. Several loaders share one MSE.
        """
        if stage not in ("val", "test") or f"{stage}1" in self.stages:
            return None
        names = ["transformed_mse"] + ["mse"] * (not self.settings.transforms_targets)
        return next((f"{stage}/{n}" for n in names if f"{stage}/{n}" in self.history), None)

    def primary_metric(self, stage: str) -> str | None:
        own = f"{stage}/primary_loss"
        return own if own in self.history else self.mse_metric(stage)

    def terms_of(self, stage: str, alpha: float | None) -> Terms | None:
        """The auxiliary loss is worked out from the total where an export dropped it."""
        history, primary = self.history, self.primary_metric(stage)
        if primary is None:
            return None
        if f"{stage}/auxiliary_loss" in history:
            return Terms(*history.aligned(primary, f"{stage}/auxiliary_loss"))
        if not alpha or f"{stage}/loss" not in history:
            return None
        base, loss = history.aligned(primary, f"{stage}/loss")
        slack = (loss.slack + base.slack + _FLOAT32_ERROR * abs(loss.value)) / abs(alpha)
        return Terms(base, Series(base.step, (loss.value - base.value) / alpha, slack))
