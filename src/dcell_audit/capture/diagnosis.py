"""Name the objective that one call of a loss optimised."""

from dataclasses import dataclass

import torch

from dcell_audit.capture.comparison import ROOT_ONLY, Comparison, Objective
from dcell_audit.capture.loss_call import LossCall

PRIMARY_BROADCAST, DETACHED, UNKNOWN = "primary-broadcast", "detached-heads", "unknown"

# Where a batch fits several equally well, the first is named.
_MEANINGS = {
    "sum": "the auxiliary heads' errors are summed",
    "mean": "the auxiliary heads' errors are averaged",
    "legacy": "every head is broadcast against all targets of the batch, the root is counted, "
    "and the errors are averaged",
    "sum-broadcast": "every auxiliary head is broadcast against all targets of the batch, "
    "and the errors are summed",
    "mean-broadcast": "every auxiliary head is broadcast against all targets of the batch, "
    "and the errors are averaged",
    ROOT_ONLY: "only the root's error counts, with no auxiliary loss",
}
_OBJECTIVES = [Objective(regime, primary) for primary in (False, True) for regime in _MEANINGS]
_VALID = (Objective("sum"), Objective("mean"))
_SAME_VALUE_EPSILONS = 4  # two values this close may be one, rounded in two ways


@dataclass(frozen=True)
class Confirmed:
    """The call optimised an objective that was wanted."""


@dataclass(frozen=True)
class Wrong:
    found: str
    details: str
    broadcast: bool


@dataclass(frozen=True)
class Undecided:
    cause: str
    blind: bool = False  # the cause lies in the training code, so another batch will not help


Diagnosis = Confirmed | Wrong | Undecided


def diagnose(call: LossCall, expect: str | None, alpha: float) -> Diagnosis:
    """Hold the call against `expect`, or else against both valid objectives."""
    if not all(values.isfinite().all() for values in (call.heads, call.target, call.total)):
        return Undecided("the heads, the targets or the loss were not finite")
    if not call.root_is_certain:
        return Undecided("outputs has no 'root_key', and several heads equal the root")
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        seen = Comparison(call, alpha)
        if len(call.names) == 1 or alpha == 0:  # every regime then has the root's value
            if _fits(seen, Objective(ROOT_ONLY)):
                return Wrong(ROOT_ONLY, f"{_MEANINGS[ROOT_ONLY].capitalize()}.", broadcast=False)
            return _identify(seen, call)
        for objective in [Objective(expect)] if expect else _VALID:
            if _fits(seen, objective):
                return _confirm(seen, objective)
        return _identify(seen, call)


def _fits(seen: Comparison, objective: Objective) -> bool:
    return seen.value_fits(objective) and seen.gradient_fits(objective)


def _confirm(seen: Comparison, objective: Objective) -> Confirmed | Undecided:
    if not seen.got_gradient:
        return Undecided("no gradient came back from the loss to any head", blind=True)
    if seen.gradient is None:
        return Undecided("the gradient was zero or not finite, or the root had next to no error")
    twins = Objective(f"{objective.regime}-broadcast"), Objective(objective.regime, True)
    if any(_fits(seen, twin) for twin in twins):
        return Undecided(
            "a broadcast would have given the same gradient: the batch had one sample, or its "
            "targets hardly varied, or the gradient was too small for its number format"
        )
    return Confirmed()


def _identify(seen: Comparison, call: LossCall) -> Wrong:
    by_value = [objective for objective in _OBJECTIVES if seen.value_fits(objective)]
    fitting = [objective for objective in by_value if seen.gradient_fits(objective)]
    values = [one for one in _closest_in_value(seen, by_value) if seen.value_is(one)]
    lost = seen.rows_without_gradient
    if lost and values and not set(values) & set(fitting):
        name = DETACHED
        details = (
            f"No gradient reaches {len(lost):,} of the {len(call.names):,} heads, such as "
            f"{call.names[lost[0]]}, although they count in the loss's value. "
            "Look for detach(), item() or no_grad()."
        )
    elif fitting and not (best := _closest_in_value(seen, fitting))[0].primary_broadcast:
        name, *others = (objective.regime for objective in best if not objective.primary_broadcast)
        details = f"{_MEANINGS[name].capitalize()}."
        details += f" This batch cannot tell it from {' or '.join(others)}." * bool(others)
    elif fitting or 0 in seen.broadcast_rows:
        name = PRIMARY_BROADCAST
        details = "The primary loss itself holds every prediction against all targets of the batch."
    else:
        name, details = UNKNOWN, _what_is_known(seen, values)
    broadcast = name == "legacy" or name.endswith("-broadcast") or bool(seen.broadcast_rows)
    if broadcast:
        details += (
            f" The target has shape {list(call.target_shape)}, the predictions "
            f"{list(call.prediction_shape)} and the heads {list(call.head_shape or ())}."
        )
    return Wrong(name, details, broadcast)


def _closest_in_value(seen: Comparison, objectives: list[Objective]) -> list[Objective]:
    misses = {objective: abs(seen.value - seen.value_of(objective)) for objective in objectives}
    rounding = _SAME_VALUE_EPSILONS * seen.value_epsilon * abs(seen.value)
    return [
        objective for objective in misses if misses[objective] <= min(misses.values()) + rounding
    ]


def _what_is_known(seen: Comparison, values: list[Objective]) -> str:
    if values:
        details = (
            f"The loss has the value of {values[0].regime}, but the gradient that reaches the "
            "heads is that of no known objective."
        )
    else:
        summed, mean = map(seen.value_of, _VALID)
        details = (
            f"No known objective gives the loss's value, {seen.value:.6g}. With alpha "
            f"{seen.alpha:.6g}, sum gives {summed:.6g} and mean {mean:.6g}. "
            "If the loss has another alpha, pass it as alpha=."
        )
    if count := len(seen.rows_without_gradient):
        details += f" Heads that get no gradient: {count:,}."
    if count := len(seen.broadcast_rows):
        details += f" Heads that are broadcast against all targets of the batch: {count:,}."
    return details
