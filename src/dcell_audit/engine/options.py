"""What every job of one audit shares."""

from dataclasses import dataclass, field

from dcell_audit.dcell.case import Inputs


@dataclass(frozen=True)
class Options:
    dcell: Inputs = field(default_factory=Inputs)
    curves: bool = True
    since: str | None = None  # as YYYY-MM-DD; runs that ended before it are left out
