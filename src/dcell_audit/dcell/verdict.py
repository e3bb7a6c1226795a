"""Hear every source on one part of a DCell run, weigh what they say, and put it in words."""

from dataclasses import replace

from dcell_audit.any_model.console import SOURCE as CONSOLE
from dcell_audit.any_model.rules import BROADCAST_LOSS
from dcell_audit.core.evidence import Evidence, Strength
from dcell_audit.core.judgement import PartJudgement, contradictions, decisive
from dcell_audit.core.results import Finding
from dcell_audit.core.rules import NO_USABLE_LOSS, VALID_OBJECTIVE, problem_findings
from dcell_audit.core.status import Status
from dcell_audit.core.weighing import Verdict, weigh
from dcell_audit.core.words import listed
from dcell_audit.dcell import rules
from dcell_audit.dcell.case import Case, Caveat, Source, Testimony
from dcell_audit.dcell.evidence import (
    commit,
    config,
    console,
    date,
    guard,
    logged_values,
    recomputed,
    scale,
)
from dcell_audit.dcell.regimes import PAIRED, REGIMES, ROOT_ONLY
from dcell_audit.dcell.settings import conflicts, same_alpha

SOURCES: tuple[Source, ...] = (
    config.testify,
    logged_values.testify,
    scale.testify,
    date.testify,
    commit.testify,
    console.testify,
    recomputed.testify,
    guard.testify,
)


def _training_state(case: Case) -> Testimony:
    if not case.checkpoints:  # an audit of logs alone is spared the import
        return ()
    from dcell_audit.dcell.evidence import gradients

    return gradients.testify(case)


# These take long, so they are heard only while no proof has decided the part.
COSTLY_SOURCES: tuple[Source, ...] = (_training_state,)

_OF_CONFIG = {config.SWITCH: rules.AUXILIARY_MISMATCH, config.REDUCTION: rules.REDUCTION_MISMATCH}


def judge_part(case: Case, *, is_row_alone: bool) -> PartJudgement:
    """`is_row_alone` says that all that is known of the run is its row in a runs table."""
    heard = [item for source in SOURCES for item in source(case)]
    proofs = [one for one in heard if isinstance(one, Evidence) and one.strength == Strength.PROVEN]
    if weigh(REGIMES, proofs).status == Status.INCONCLUSIVE:
        heard += [item for source in COSTLY_SOURCES for item in source(case)]
    evidence = [item for item in heard if isinstance(item, Evidence)]
    caveats = [item.reason for item in heard if isinstance(item, Caveat)]
    findings = [item for item in heard if isinstance(item, Finding)]

    verdict = weigh(REGIMES, evidence)
    mismatches = _config_mismatches(case, evidence, verdict)
    declared = case.log.settings.reduction
    if mismatches and not case.part.owns_config:
        evidence = [one for one in evidence if one.source not in _OF_CONFIG]
        verdict, mismatches, declared = weigh(REGIMES, evidence), [], None
        caveats.append(
            "The config was saved by another part of the run, and does not fit this one."
        )

    headline = _headline(case, evidence, verdict, declared, caveats)
    has_loss = case.identity.steps or any(one.recomputed for one in evidence)
    if not has_loss and verdict.status in (Status.UNAFFECTED, Status.INCONCLUSIVE):
        headline = _without_loss(headline, is_row_alone)
    if verdict.status == Status.AFFECTED:
        # Retraining settles the reduction too. The evidence still shows what the config claimed.
        mismatches = [found for found in mismatches if found.rule != rules.REDUCTION_MISMATCH.name]
    if verdict.status != Status.INCONCLUSIVE:
        findings = [found for found in findings if found.rule != rules.REPLAY_UNDECIDED.name]
    explained = [one for one in evidence if one.source in _OF_CONFIG]
    findings = [*headline, *mismatches, *findings, *contradictions(verdict, explained)]
    if case.part.owns_config:
        findings += problem_findings(conflicts(case.part.configs, case.log.settings))
    judged = PartJudgement.weighed(REGIMES, evidence, verdict, findings)
    if any(fit.primary_broadcast for fit in case.fits):
        judged.recomputed_status = Status.AFFECTED
    if headline and headline[0].rule == BROADCAST_LOSS.name:
        judged.regimes = weigh(REGIMES, (e for e in evidence if e.source != CONSOLE)).standing
    judged.alpha, judged.declared = case.identity.alpha, declared
    return judged


def _config_mismatches(case: Case, evidence: list[Evidence], verdict: Verdict) -> list[Finding]:
    findings = []
    for claim in (*verdict.overruled, *verdict.conflicting):
        if rule := _OF_CONFIG.get(claim.source):
            others = [one for one in evidence if set(claim.allows).isdisjoint(one.allows)]
            others = [one for one in others if one.allows and one.source not in _OF_CONFIG]
            against = others[-1:] or decisive(REGIMES, evidence, verdict)
            if verdict.standing and against:
                lead = claim.reason.partition(".")[0]
                message = f"{lead}, but the evidence rules that out. {_reasons(against)}"
                findings.append(rule.finding(message, against[0].file))
    logged, declared = case.identity.alpha, case.log.settings.alpha
    if logged and declared is not None and not same_alpha(logged, declared):
        message = f"The logs give alpha = {logged:g}, but the config says {declared:g}."
        findings.append(rules.ALPHA_MISMATCH.finding(message, logged=logged, declared=declared))
    return findings


def _headline(
    case: Case, evidence: list[Evidence], verdict: Verdict, declared: str | None, caveats: list[str]
) -> list[Finding]:
    """The finding that gives the part's status, unless a contradiction does."""
    standing, steps = verdict.standing, case.identity.steps
    quoted = decisive(REGIMES, evidence, verdict)
    file = quoted[0].file if quoted else None
    names = listed(regime for regime in standing if regime != ROOT_ONLY)
    message = f"It optimised the {names} loss. {_reasons(quoted)}"
    unknown = [
        rules.UNKNOWN_OBJECTIVE.finding(f"No known objective fits. {one.reason}", one.file)
        for one in evidence
        if not one.allows
    ][-1:]
    if verdict.status == Status.AFFECTED:
        if _another_loss_broadcast(evidence, verdict):
            warning = _reasons([one for one in evidence if one.source == CONSOLE])
            message = f"{warning} The other evidence clears the auxiliary loss."
            return [BROADCAST_LOSS.finding(message, file, steps=steps)]
        rule = rules.LEGACY_OBJECTIVE if "legacy" in standing else rules.BROADCAST_OBJECTIVE
        return [rule.finding(message, file, steps=steps), *unknown]
    if verdict.status == Status.MISMATCH:
        return unknown
    if standing == (ROOT_ONLY,):
        message = f"It had no auxiliary loss, so the faulty code did not run. {_reasons(quoted)}"
        return [rules.AUXILIARY_OFF.finding(message, steps=steps)]
    if verdict.status == Status.UNAFFECTED:
        return [VALID_OBJECTIVE.finding(message, file, steps=steps)]
    if declared in PAIRED and not caveats and not verdict.conflicting:
        rule = rules.DECLARED_OBJECTIVE
        message = (
            f"Only its config speaks for it, which declares {declared}. A config cannot show "
            "that the loss did not broadcast."
        )
    else:
        rule = rules.REGIME_UNDECIDED
        lead = f"It optimised the {names} loss, but nothing shows which."
        lead = "Nothing shows which loss it optimised." if set(PAIRED) < set(standing) else lead
        message = " ".join([lead, *dict.fromkeys(caveats)])
    return [replace(rule.finding(message, steps=steps), next_step=_cheapest_proof(case))]


def _another_loss_broadcast(evidence: list[Evidence], verdict: Verdict) -> bool:
    """The warning does not name its caller, which may be the primary loss or a metric."""
    accusers = {one.source for one in evidence if REGIMES.all_faulty(one.allows)}
    cleared = (*verdict.conflicting, *verdict.overruled)
    return accusers == {CONSOLE} and any(
        one.strength != Strength.DECLARED
        and set() < set(one.allows) <= set(REGIMES.valid)
        and (one.recomputed or one.allows == (ROOT_ONLY,))
        for one in cleared
    )


def _without_loss(headline: list[Finding], is_row_alone: bool) -> list[Finding]:
    """A row can show that the faulty code was not reached, or leave a run undecided. No more."""
    kept = (rules.AUXILIARY_OFF.name, rules.REGIME_UNDECIDED.name)
    if is_row_alone and headline[0].rule in kept:
        return headline
    message = (
        "All that is known of it is its row in a table, which has no loss to check."
        if is_row_alone
        else "No logged step has a finite loss together with its primary part."
    )
    return [NO_USABLE_LOSS.finding(message, steps=0)]


def _cheapest_proof(case: Case) -> str:
    ways = []
    if not case.part.consoles:
        ways.append("add its console (W&B's output.log, or the SLURM log) to the audit")
    if case.part.commit and not case.inputs.fix:
        ways.append("name the commit that fixed the loss with --fixed-in")
    if not case.inputs.splits:
        ways.append("pass its validation samples with --data, so that its checkpoints are tested")
    elif case.wants_training_samples:
        ways.append("pass its training samples with --data as well")
    ways.append("record captures in a short rerun of the same checkout")
    return f"To settle it, {', or '.join(ways[:2])}."


def _reasons(evidence: list[Evidence]) -> str:
    return " ".join(one.reason for one in evidence)
