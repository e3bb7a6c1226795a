"""Stop training, on every rank, when the loss is not the expected one."""

import warnings
from typing import Literal

import torch
from torch import nn

from dcell_audit.capture.diagnosis import Confirmed, Diagnosis, Undecided, Wrong, diagnose
from dcell_audit.capture.loss_call import LossCall
from dcell_audit.capture.ranks import Ranks

Expected = Literal["sum", "mean"]

UNCHECKED = "unchecked"
_PAPER_ALPHA = 0.3
# Enough for a few skipped batches or a GradScaler's first overflows, and early in any run.
_PATIENCE_STEPS = 10


class WrongObjective(RuntimeError):
    """Training does not optimise the objective given as `expect`.

    `found` is "sum", "mean", "sum-broadcast", "mean-broadcast", "legacy", "root-only",
    "primary-broadcast", "detached-heads" or "unknown", or "unchecked" if the guard could not see
    the loss. `expected` and `step` say what was wanted, and when.
    """

    def __init__(self, message: str, expected: str, found: str, step: int) -> None:
        super().__init__(message, expected, found, step)
        self.expected, self.found, self.step = expected, found, step

    def __str__(self) -> str:
        return str(self.args[0])


def check_expectation(expect: str | None, alpha: float | None) -> None:
    if expect not in (None, "sum", "mean"):
        raise ValueError(f"expect must be 'sum' or 'mean', not {expect!r}")
    if alpha is not None and not 0 < alpha < float("inf"):
        raise ValueError(f"alpha must be a positive number, not {alpha}")


class Guard:
    """With `expect`, its state follows only from what the ranks share, so they stay in step."""

    def __init__(self, expect: Expected | None, alpha: float | None, ranks: Ranks) -> None:
        check_expectation(expect, alpha)
        self._expect, self._alpha, self._ranks = expect, alpha, ranks
        self.confirmed_step: int | None = None
        self.owes_check = True  # until a step has decided
        self._undecided_steps = self._blind_steps = 0
        self._last_cause: str | None = None
        self._warned = False

    @property
    def active(self) -> bool:
        return bool(self._expect) or not self._warned

    def examine(self, loss: nn.Module, calls: list[LossCall], problems: list[str]) -> Diagnosis:
        """This rank's own view of a step. It never raises, or the other ranks would wait."""
        try:
            found = [diagnose(call, self._expect, self._alpha_of(loss, call)) for call in calls]
        except Exception as error:
            return Undecided(f"the check failed with {error!r}", blind=True)
        unseen = Undecided(problems[0] if problems else "the loss was not called", blind=True)
        return min([*found, unseen], key=_precedence)

    def objects_to(self, wrong: Wrong) -> bool:
        return bool(self._expect) or wrong.broadcast

    def conclude(self, own: Diagnosis, step: int) -> None:
        """Raise or warn. With `expect`, every rank must call this for the same steps."""
        views = self._ranks.gather(own) if self._expect else [own]
        self.owes_check = False
        for rank, view in enumerate(views):
            if isinstance(view, Wrong):
                return self._report(view, step, f" on rank {rank}" * (len(views) > 1))
        undecided = [view for view in views if isinstance(view, Undecided)]
        if undecided:
            return self._try_again(max(undecided, key=lambda view: view.blind), step)
        self.confirmed_step, self._undecided_steps, self._blind_steps = step, 0, 0
        return None

    def close(self) -> None:
        if self._expect and self.confirmed_step is None and self.owes_check:
            self._warn_unchecked(self._last_cause or "no training step was shown to it")

    def _report(self, wrong: Wrong, step: int, where: str) -> None:
        found = f"found {wrong.found} at step {step}{where}. {wrong.details}"
        if self._expect:
            message = f"Expected the objective {self._expect}, but {found}"
            raise WrongObjective(message, self._expect, wrong.found, step)
        if wrong.broadcast:
            self._warn_once(
                f"The loss broadcasts: dcell-audit {found} "
                "Pass expect='sum' or expect='mean' to stop such a run."
            )

    def _try_again(self, view: Undecided, step: int) -> None:
        self._undecided_steps += 1
        self._blind_steps = self._blind_steps + 1 if view.blind else 0
        self._last_cause = view.cause
        patient = self._undecided_steps < _PATIENCE_STEPS
        self.owes_check = bool(self._expect) or patient
        if self._expect and self._blind_steps >= _PATIENCE_STEPS:
            message = (
                f"Expected the objective {self._expect}, but could not check it on "
                f"{_PATIENCE_STEPS} steps in a row: {view.cause}."
            )
            raise WrongObjective(message, self._expect, UNCHECKED, step)
        if self._expect and (view.blind or not patient):
            self._warn_unchecked(view.cause)

    def _warn_unchecked(self, cause: str) -> None:
        self._warn_once(
            f"dcell-audit could not check that the objective is {self._expect}: {cause}"
        )

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _alpha_of(self, loss: nn.Module, call: LossCall) -> float:
        """As given, or as the loss declares it, or as its parts imply, or the paper's."""
        alpha = self._alpha or getattr(loss, "alpha", None)
        if alpha is not None:
            return float(alpha)
        weighted, auxiliary = map(call.parts.get, ("weighted_auxiliary_loss", "auxiliary_loss"))
        if weighted is not None and auxiliary:
            return float(torch.as_tensor(weighted / auxiliary).item())
        return _PAPER_ALPHA


def _precedence(view: Diagnosis) -> int:
    """Of several calls in one step, any wrong one speaks. One may be for logging alone."""
    if isinstance(view, Undecided):
        return 2 + view.blind
    return int(isinstance(view, Confirmed))
