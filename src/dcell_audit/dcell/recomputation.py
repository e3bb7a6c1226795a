"""What a DCell run's checkpoints and captures show together."""

from dataclasses import dataclass, field
from pathlib import Path

from dcell_audit.core.results import Finding
from dcell_audit.core.rules import finding, problem_findings
from dcell_audit.dcell.fit import Fit, Outcome, fit_point
from dcell_audit.dcell.identity import Identity
from dcell_audit.dcell.replay.recomputed import REGIMES, Recomputed
from dcell_audit.engine.judgement import Options
from dcell_audit.runs.model import Problem, Run


@dataclass
class Recomputation:
    fits: list[Fit] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # on the inputs, not on the loss
    files: list[Path] = field(default_factory=list)
    digests: dict[Path, str] = field(default_factory=dict)

    def having(self, *outcomes: Outcome) -> list[Fit]:
        return [fit for fit in self.fits if fit.outcome in outcomes]

    @property
    def usable(self) -> list[Fit]:
        """The steps whose primary loss shows that the right samples were evaluated."""
        return self.having("fits", "other-order", "no-regime", "unexplained")

    @property
    def standing(self) -> tuple[str, ...]:
        fits = self.having("fits", "other-order")
        return tuple(r for r in REGIMES if fits and all(r in fit.regimes for fit in fits))


def recompute(run: Run, identity: Identity, options: Options) -> Recomputation:
    result, problems = Recomputation(), list[Problem]()
    points: list[Recomputed] = []
    if run.captures:
        from dcell_audit.dcell.replay.captures import recompute_captures

        captured = recompute_captures(run)
        points, problems, result.files = captured.steps, captured.problems, captured.files
    if options.splits and run.checkpoints:
        from dcell_audit.dcell.replay.validation import Replayer

        replayer = Replayer(run, options.splits, options.device)
        for point in replayer.replay():
            points.append(point)
            result.files += filter(None, [point.source, point.samples])
        problems += replayer.problems
        result.digests = replayer.digests
    elif options.splits:
        result.findings.append(finding("no-checkpoint", "No checkpoint of this run was found."))
    result.fits = [fit_point(run, point, identity.alpha, identity.resolution) for point in points]
    if result.having("other-samples") and not any(fit.exact for fit in result.fits):
        # Without an exact step to vouch for the samples, a near miss elsewhere is only luck.
        result.fits = result.having("other-samples")
    result.findings += problem_findings(problems)
    for fit in result.having("other-samples")[:1]:
        result.findings.append(_other_samples(fit))
    return result


def _other_samples(fit: Fit) -> Finding:
    point = fit.point
    given = point.samples or point.source
    message = (
        f"The primary loss from {point.source.name} at step {point.step} is "
        f"{point.losses.primary:.6g} and misses the logged one by {fit.primary_miss:.2g} of its "
        "value. It is the same in every regime, so "
    )
    if point.doubt is None:
        message += "the capture is not of the step that was logged."
        return finding("capture-unreadable", message, given, primary_miss=fit.primary_miss)
    message += f"{given.name} and these weights are not what the run validated"
    message += (
        "." if point.doubt.one_rank else ", or its ranks' BatchNorm statistics lay far apart."
    )
    return finding("samples-differ", message, given, primary_miss=fit.primary_miss)


def describe(fit: Fit) -> tuple[str, dict[str, float]]:
    """One step's misses, in words and as evidence."""
    misses = ", ".join(f"{regime} by {fit.misses[regime]:.2g}" for regime in REGIMES)
    source = "captures" if fit.point.doubt is None else fit.point.source.name
    words = (
        f"Recomputed from {source} at step {fit.point.step}, the logged auxiliary loss is missed "
        f"under {misses} (relative; tolerance {fit.tolerance:.2g})."
    )
    evidence = {f"miss_{regime}": value for regime, value in fit.misses.items()}
    return words, {**evidence, "primary_miss": fit.primary_miss, "tolerance": fit.tolerance}


def why_undecided(fit: Fit) -> str:
    doubt = fit.point.doubt
    if fit.exact or doubt is None:
        return "At this step the regimes differ by less than the logged value's rounding."
    if not doubt.one_rank:
        return "With several ranks, the checkpoint lacks the others' BatchNorm statistics."
    return (
        f"The replay misses the primary loss by {fit.primary_miss:.2g}, and another kernel's "
        f"rounding alone moves this model's auxiliary loss by {doubt.auxiliary:.2g} (one standard "
        "deviation), so no tighter tolerance is justified."
    )
