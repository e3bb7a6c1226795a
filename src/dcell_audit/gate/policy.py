"""What a team requires of its runs."""

import math
import os
from dataclasses import dataclass, field, fields
from typing import Literal

from dcell_audit.core.errors import UsageError
from dcell_audit.core.rules import rules_in
from dcell_audit.engine import faults
from dcell_audit.gate import rules

RULES = faults.RULES | rules_in(rules)


@dataclass(frozen=True)
class Acceptance:
    """Lets the findings of one rule on one run through the gate. They stay in the reports."""

    run: str
    rule: str
    reason: str

    def __post_init__(self) -> None:
        if self.rule not in RULES:
            raise UsageError(f"the acceptance for {self.run!r} names an unknown rule {self.rule!r}")
        if not self.reason.strip():
            raise UsageError(f"the acceptance of {self.rule} for {self.run!r} needs a reason")


@dataclass(frozen=True)
class Policy:
    """The keys of a policy file, with "_" for "-". docs/gate.md explains each."""

    regime: Literal["sum", "mean"] | None = None  # for DCell runs, as is alpha
    alpha: float | None = None
    require_recomputed: bool = False
    accept: tuple[Acceptance, ...] = ()
    trust_config: bool = False
    fixed_in: str | None = None
    repo: str | None = None
    require_recent: float | None = None  # days
    file: str | None = field(default=None, compare=False, repr=False)  # that it was read from

    def __post_init__(self) -> None:
        if self.regime not in (None, "sum", "mean"):
            raise UsageError(f"regime must be 'sum' or 'mean', not {self.regime!r}")
        for name, value in [("alpha", self.alpha), ("require-recent", self.require_recent)]:
            if value is not None and not 0 <= value < math.inf:
                raise UsageError(f"{name} must be a number from 0 up, not {value}")
        if self.repo is not None:
            object.__setattr__(self, "repo", os.fspath(self.repo))


# Each is a key of a policy file and an option of the command.
SETTINGS = [own.name for own in fields(Policy) if own.name not in ("accept", "file")]
