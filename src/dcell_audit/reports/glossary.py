"""What a reader who has seen no docs needs to know. A report explains only what it mentions."""

from dcell_audit.core.results import Results
from dcell_audit.core.status import Status

_BUGS = {
    "dcell": (
        "DCell predicts at its root and at one head for each Gene Ontology term. Its loss is the "
        "root's error plus alpha times an auxiliary loss on the other heads. Until 2026-09-30, "
        "torchcell compared each head with every target in the batch and not with its own (a "
        "broadcast; torchcell issue 578). That taught the heads to predict the batch mean. This "
        'report calls that loss "legacy", and the paper\'s loss "sum".'
    ),
    "group_dro": (
        "PEAL 0.1.0's Group DRO adds its adjustment to the group losses in place. The adjustment "
        "leaks into the logged training losses, which read too high. Training is not changed."
    ),
    "other": (
        "Given predictions of shape [B] and targets of shape [B, 1], a PyTorch loss compares every "
        "prediction with every target (a broadcast). The model then learns the batch mean."
    ),
}
OBJECTIVES = {
    "sum": "Valid, and the paper's. Each head against its own target, summed over the heads.",
    "mean": "Valid. Each head against its own target, averaged over the heads.",
    "root-only": "Valid. No auxiliary loss, so the faulty code never runs.",
    "sum-broadcast": "Faulty. Like sum, but each head against every target.",
    "mean-broadcast": "Faulty. Like mean, but each head against every target.",
    "legacy": "Faulty, the original bug. Like mean-broadcast, and the root counts as a head.",
    "documented": "Valid. The Group-DRO loss as it is documented.",
    "leaked": "Faulty. The adjustment is added to the logged training losses.",
    "paired": "Valid. Each prediction against its own target.",
    "broadcast": "Faulty. Each prediction against every target.",
}
STATUSES = {
    Status.AFFECTED: "The run has a known fault, whatever its config says.",
    Status.MISMATCH: "The logs contradict themselves, the config, or every known objective.",
    Status.UNREADABLE: "One of the run's files could not be read.",
    Status.INCONCLUSIVE: "The evidence does not decide. The finding says what would.",
    Status.UNAFFECTED: "The faulty code was not reached, or the evidence rules the fault out.",
    Status.SKIPPED: "Another model's run, or one that never trained.",
}
STRENGTHS = (
    "Stronger evidence overrules weaker. From the strongest down: proven (by recomputation, a "
    "checkpoint's training state or torch's own warning), observed (in what the run logged), "
    "inferred (from its date, commit or a switch) and declared (the config's claim, which decides "
    "nothing)."
)


def bugs(audit: Results) -> list[str]:
    losses = {run.loss for run in audit.runs}
    return [text for loss, text in _BUGS.items() if loss in losses]


def objectives(audit: Results, *, in_evidence: bool = False) -> dict[str, str]:
    """`in_evidence` adds those that only a table of evidence names."""
    named = {regime for run in audit.runs for regime in run.regimes}
    if any(run.loss == "dcell" and run.status == Status.AFFECTED for run in audit.runs):
        named |= {"sum", "mean"}
    tested = (one.test.distances for run in audit.runs for one in run.evidence if one.test)
    named.update(*tested)  # the findings quote their distances
    if in_evidence:
        named.update(*(one.allows for run in audit.runs for one in run.evidence))
    return {name: text for name, text in OBJECTIVES.items() if name in named}


def statuses(audit: Results) -> dict[str, str]:
    named = {run.status for run in audit.runs}
    return {str(status): text for status, text in STATUSES.items() if status in named}
