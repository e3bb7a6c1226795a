"""Weigh all the evidence on one part of a run."""

from collections.abc import Iterable
from dataclasses import dataclass

from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.core.status import Status


@dataclass(frozen=True)
class Regimes:
    """The objectives that a run may have optimised."""

    valid: tuple[str, ...]
    faulty: tuple[str, ...]

    @property
    def all(self) -> tuple[str, ...]:
        return self.valid + self.faulty

    def ordered(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(filter(set(names).__contains__, self.all))

    def all_faulty(self, names: Iterable[str]) -> bool:
        return set() < set(names) <= set(self.faulty)


@dataclass(frozen=True)
class Verdict:
    status: Status
    standing: tuple[str, ...]
    overruled: tuple[Evidence, ...]  # by stronger evidence
    conflicting: tuple[Evidence, ...]  # of one strength, and no regime fits them all


def weigh(regimes: Regimes, evidence: Iterable[Evidence]) -> Verdict:
    """Each strength, from the highest down, narrows the regimes that still stand.

    Proof of a fault cannot be outweighed. A declaration narrows nothing, but makes a mismatch if
    the rest contradicts it.
    """
    evidence = list(evidence)
    proofs = [one for one in evidence if one.strength == Strength.PROVEN]
    accused = {name for one in proofs if regimes.all_faulty(one.allows) for name in one.allows}
    standing, conflicting = set(regimes.all), list[Evidence]()
    for strength in (Strength.PROVEN, Strength.OBSERVED, Strength.INFERRED):
        peers = [one for one in evidence if one.strength == strength]
        peers = [one for one in peers if standing.intersection(one.allows)]
        standing = _least_opposed(standing, peers)
        if conflicting := [one for one in peers if not standing.issubset(one.allows)]:
            break
    if accused:
        standing = standing & accused or accused
    elif any(not one.allows for one in proofs):
        standing = set()
    overruled = [
        one for one in evidence if standing.isdisjoint(one.allows) and one not in conflicting
    ]

    if regimes.all_faulty(standing):
        status = Status.AFFECTED
    elif (
        not standing
        or any(one.strength == Strength.PROVEN for one in conflicting)
        or any(one.strength == Strength.DECLARED for one in overruled)
    ):
        status = Status.MISMATCH
    else:
        cleared = standing.issubset(regimes.valid)
        status = Status.UNAFFECTED if cleared else Status.INCONCLUSIVE
    return Verdict(status, regimes.ordered(standing), tuple(overruled), tuple(conflicting))


def _least_opposed(candidates: set[str], peers: list[Evidence]) -> set[str]:
    """The regimes that fit all the evidence or, where it conflicts, all of one side.

    This is no vote: a lone dissenter keeps its regimes standing against any majority.
    """
    against = {
        name: {index for index, one in enumerate(peers) if name not in one.allows}
        for name in candidates
    }
    return {name for name, own in against.items() if not any(o < own for o in against.values())}
