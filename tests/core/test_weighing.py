from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dcell_audit import Evidence, Strength
from dcell_audit.core.weighing import Regimes, weigh

REGIMES = Regimes(("sum", "mean"), ("sum-broadcast", "legacy"))
DECLARED, INFERRED, OBSERVED, PROVEN = Strength


def says(strength, *allows):
    return Evidence("a source", strength, REGIMES.ordered(allows), None, "a reason")


def conclusion(evidence):
    verdict = weigh(REGIMES, evidence)
    return verdict.status, verdict.standing


strengths = st.sampled_from(Strength)
subsets = st.sets(st.sampled_from(REGIMES.all))
pieces = st.builds(lambda strength, allows: says(strength, *allows), strengths, subsets)
cases = st.lists(pieces, max_size=6)
thorough = settings(max_examples=400)


@thorough
@given(cases, st.randoms())
def test_the_order_of_sources_never_matters(evidence, random):
    before, after = weigh(REGIMES, evidence), weigh(REGIMES, random.sample(evidence, len(evidence)))
    assert (before.status, before.standing) == (after.status, after.standing)
    assert set(before.overruled) == set(after.overruled)
    assert set(before.conflicting) == set(after.conflicting)


@thorough
@given(cases, strengths)
def test_evidence_that_says_nothing_changes_nothing(evidence, strength):
    assert conclusion([*evidence, says(strength, *REGIMES.all)]) == conclusion(evidence)


@thorough
@given(cases, strengths, subsets)
def test_evidence_that_agrees_never_weakens_a_verdict(evidence, strength, more):
    status, standing = conclusion(evidence)
    if standing:
        after, still = conclusion([*evidence, says(strength, *standing, *more)])
        assert still == standing
        assert after == status or (status, after) == ("inconclusive", "mismatch")


@thorough
@given(cases, st.sets(st.sampled_from(REGIMES.faulty), min_size=1))
def test_nothing_outweighs_proof_of_a_fault(evidence, faults):
    assert conclusion([*evidence, says(PROVEN, *faults)])[0] == "affected"


@thorough
@given(cases)
def test_declarations_alone_neither_clear_nor_accuse(evidence):
    declared = [replace(one, strength=DECLARED) for one in evidence if one.allows]
    assert conclusion(declared) == ("inconclusive", REGIMES.all)


@pytest.mark.parametrize(
    ("evidence", "status", "standing"),
    [
        ([says(OBSERVED, "sum", "mean"), says(PROVEN, "mean", "legacy")], "unaffected", "mean"),
        ([says(INFERRED, "legacy"), says(PROVEN, "mean")], "unaffected", "mean"),
        ([says(INFERRED, "legacy"), says(PROVEN, "mean", "legacy")], "affected", "legacy"),
        ([says(DECLARED, "sum"), says(OBSERVED, "mean", "legacy")], "mismatch", "mean legacy"),
        ([says(DECLARED, "legacy"), says(PROVEN, "mean")], "mismatch", "mean"),
        ([says(PROVEN, "sum"), says(PROVEN, "mean")], "mismatch", "sum mean"),
        ([says(INFERRED, "legacy"), says(PROVEN)], "mismatch", ""),
        ([says(INFERRED, "legacy"), *[says(INFERRED, "sum")] * 3], "inconclusive", "sum legacy"),
    ],
)
def test_by_hand(evidence, status, standing):
    assert conclusion(evidence) == (status, tuple(standing.split()))


def test_contradictions_are_reported():
    date, replay, other = says(INFERRED, "legacy"), says(PROVEN, "mean"), says(PROVEN, "sum")
    assert weigh(REGIMES, [date, replay]).overruled == (date,)
    assert weigh(REGIMES, [replay, other]).conflicting == (replay, other)
