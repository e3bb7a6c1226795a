"""A run's status, and what it does to the exit status."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Literal

Gate = Literal["fail", "undecided", "pass"]


class Status(StrEnum):
    """What the audit concluded about a run, from worst to best."""

    AFFECTED = "affected"
    MISMATCH = "mismatch"
    UNREADABLE = "unreadable"
    INCONCLUSIVE = "inconclusive"
    UNAFFECTED = "unaffected"
    SKIPPED = "skipped"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def gate(self) -> Gate:
        if self in (Status.AFFECTED, Status.MISMATCH):
            return "fail"
        return "undecided" if self in (Status.UNREADABLE, Status.INCONCLUSIVE) else "pass"


_RANKS = {status: rank for rank, status in enumerate(Status)}


def worst_gate(gates: Iterable[Gate]) -> Gate:
    seen = set(gates)
    return "fail" if "fail" in seen else "undecided" if "undecided" in seen else "pass"
