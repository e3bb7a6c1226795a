"""The verdict on a DCell run, from its logs and whatever can be recomputed."""

from dcell_audit.core.results import Finding, Loss, Status
from dcell_audit.core.rules import finding, status_of
from dcell_audit.dcell import figures, regime
from dcell_audit.dcell.fit import comparisons
from dcell_audit.dcell.identity import Identity, check_identity
from dcell_audit.dcell.recomputation import Recomputation, recompute
from dcell_audit.dcell.regime import Decision
from dcell_audit.dcell.replay.recomputed import REGIMES
from dcell_audit.dcell.scale import check_scale
from dcell_audit.engine.judgement import Judgement, Options
from dcell_audit.runs.model import Run


def judge(run: Run, options: Options) -> Judgement:
    identity = check_identity(run)
    if skipped := _not_ours(run, identity):
        return skipped
    found = recompute(run, identity, options)
    decision = _decide(run, identity, found)
    findings = [*decision.findings, *identity.findings, *_switch(run, identity), *found.findings]
    result = Judgement(
        "dcell", findings, decision.regimes, files=found.files, digests=found.digests
    )
    alpha = result.alpha = identity.alpha
    if decision.recomputed:
        result.recomputed_status = status_of(decision.findings)
    for fit in found.having("fits", "other-order", "no-regime", "unexplained", "diverged"):
        result.comparisons += comparisons(run, fit, alpha)
        result.samples = fit.point.samples or result.samples
    affected = status_of(findings) == Status.AFFECTED
    if affected and alpha:
        result.estimate = figures.estimate(run, alpha)
        result.gap = figures.gap_split(found.usable[-1].point, alpha) if found.usable else None
    result.best_epoch = figures.best_epoch(run) if _has_auxiliary(run, identity) else None
    if options.curves:
        result.curves = figures.curves(run, alpha, affected=affected)
    return result


def _not_ours(run: Run, identity: Identity) -> Judgement | None:
    """A run of another model, or one that never trained."""
    is_dcell, has_values = run.settings.is_dcell, bool(run.history.size)
    names = run.measures
    reason = None
    if is_dcell is False and "weighted_auxiliary_loss" not in names:
        reason = "Its config or project names another model or loss."
    elif not is_dcell and "auxiliary_loss" not in names:
        if identity.below_primary:
            reason = "Its loss is below its MSE, which DCell's cannot be."
        elif not names & {"mse", "pearson"} and (has_values or not run.content.problems):
            reason = "Neither its config nor its metric names are those of DCell or Group DRO."
    if reason:
        return Judgement(None, [finding("other-model", reason)])
    loss: Loss | None = "dcell" if is_dcell else None
    if has_values:
        return None
    if any(problem.rule in ("unreadable-file", "log-damaged") for problem in run.content.problems):
        return Judgement(loss, [])
    cut = any(problem.rule == "log-cut" for problem in run.content.problems)
    if run.trained is False or (
        run.trained is None and run.has_own_log and not (cut or run.metrics)
    ):
        return Judgement(loss, [finding("never-trained", "It logged no loss.")])
    return None


def _has_auxiliary(run: Run, identity: Identity) -> bool | None:
    if identity.has_auxiliary is not None:
        return identity.has_auxiliary
    return _declares_auxiliary(run)


def _declares_auxiliary(run: Run) -> bool | None:
    return False if run.settings.alpha == 0 else run.settings.auxiliary


def _switch(run: Run, identity: Identity) -> list[Finding]:
    logged, declared = identity.has_auxiliary, _declares_auxiliary(run)
    if logged is None or declared is None or logged == declared or (declared and run.terms == 1):
        return []
    message = (
        "The config turns auxiliary losses off, but the logged loss holds them."
        if logged
        else "The config turns auxiliary losses on, but the logged loss equals its primary part."
    )
    return [finding("auxiliary-mismatch", message, steps=identity.steps)]


def _decide(run: Run, identity: Identity, found: Recomputation) -> Decision:
    has_auxiliary = _has_auxiliary(run, identity)
    if has_auxiliary is False:
        shown = identity.has_auxiliary is False
        message = (
            f"The loss equals its primary part on the {identity.steps:,} logged steps"
            if shown
            else "The config turns auxiliary losses off"
        ) + ", so the faulty code had no effect."
        verdict = finding("auxiliary-off", message, steps=identity.steps)
        return Decision([verdict], (), recomputed=shown and bool(found.usable))
    if decision := regime.from_recomputation(run, found):
        return decision
    if not identity.steps and (run.has_own_log or run.history.size):
        # A dated run with auxiliary losses on reached the bug, whatever became of its numbers.
        decision = regime.from_logs(run, identity, check_scale(run, identity.alpha))
        if has_auxiliary and status_of(decision.findings) == Status.AFFECTED:
            return decision
        message = "No logged step has a finite loss together with its primary part."
        return Decision([finding("no-usable-loss", message, steps=0)], REGIMES)
    # A loss above the MSE may have other causes, so it does not overrule a config by itself.
    disputed = _declares_auxiliary(run) is False and not identity.alpha_is_logged
    if disputed or (has_auxiliary is None and run.settings.reduction is None):
        message = "Nothing settles whether auxiliary losses were on."
        return Decision([finding("regime-undecided", message, steps=identity.steps)], REGIMES)
    return regime.from_logs(run, identity, check_scale(run, identity.alpha))
