"""Hold one call of a loss against an objective, in value and in gradient."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from dcell_audit.capture.loss_call import LossCall
from dcell_audit.core.arrays import AnyArray
from dcell_audit.losses.regimes import HeadErrors, head_errors

ROOT_ONLY = "root-only"

# A gradient is rounded at most eight times, by half an epsilon each: the difference, the square's
# factor, alpha, the two means, the product, the cast, and the factor that we fit to it.
_GRADIENT_EPSILONS = 4
# Long float32 sums gather more than that. Any two objectives differ by far more.
_LEAST_TOLERANCE = 1e-5
# The root's gradient is the yardstick. One that is mostly rounding measures nothing.
_LARGEST_SCALE_ERROR = 0.25
# A head counts as broadcast if that leaves this share of what pairing leaves unexplained.
_PLAINLY_CLOSER = 0.25


class Objective(NamedTuple):
    regime: str  # one of HeadErrors' five, or ROOT_ONLY
    primary_broadcast: bool = False

    def loss(self, errors: HeadErrors, alpha: float) -> AnyArray:
        primary = errors.grid[errors.root] if self.primary_broadcast else errors.primary
        if self.regime == ROOT_ONLY:
            return primary
        return primary + alpha * errors.auxiliary(self.regime)


class Comparison:
    """Autograd differentiates the regimes, so their gradients are written nowhere."""

    def __init__(self, call: LossCall, alpha: float) -> None:
        self.alpha = alpha
        self.value = call.total.item()
        self._rows = torch.tensor(call.gradient_rows)
        heads = call.heads.cpu().double().requires_grad_()
        target = call.target.cpu().double()
        errors = head_errors(heads, target, root=0)
        # A row's errors depend on that row alone, so one backward pass serves all the heads.
        (self._of_mse,) = torch.autograd.grad(errors.mse.sum(), heads, retain_graph=True)
        (self._of_covariance,) = torch.autograd.grad(errors.covariance.sum(), heads)
        mse, covariance = (values.detach().requires_grad_() for values in errors[:2])
        self._errors = HeadErrors(mse, covariance, root=0)

        formats = [torch.finfo(dtype) for dtype in {*call.dtypes, call.total.dtype}]
        self.value_epsilon = torch.finfo(call.total.dtype).eps
        epsilon = max(one.eps for one in formats)
        self._underflow = max(one.smallest_normal * one.eps for one in formats)
        self._size = torch.maximum(errors.mse, errors.grid).detach().sqrt()
        # How far rounding may move a head's typical error. A loss may round the targets too.
        self._slack = self._size * max(_GRADIENT_EPSILONS * epsilon, _LEAST_TOLERANCE)
        target_rounding = target.square().mean().sqrt() * epsilon / 2
        self._slack += target_rounding
        self._scale_error = (target_rounding / mse[0].sqrt()).item()

        gradient = call.gradient()
        self.got_gradient = gradient is not None
        # A GradScaler overflows now and then, and a trainer may weigh a batch by zero.
        usable = gradient is not None and gradient.isfinite().all() and gradient.any()
        self.gradient = gradient if usable and self._scale_error < _LARGEST_SCALE_ERROR else None

    def value_of(self, objective: Objective) -> float:
        return float(objective.loss(self._errors, self.alpha).item())

    def value_fits(self, objective: Objective) -> bool:
        """Whether the value could be the objective's, had the loss rounded at every turn."""
        weights, _ = self._weights(objective)
        rounding = (weights * self._slack * (2 * self._size + self._slack)).sum().item()
        return self.value_is(objective, rounding + self._underflow)

    def value_is(self, objective: Objective, leeway: float = 0) -> bool:
        expected = self.value_of(objective)
        adding_up = len(self._rows) * self.value_epsilon * expected  # at worst, head by head
        return abs(self.value - expected) <= adding_up + leeway

    def gradient_fits(self, objective: Objective) -> bool:
        """Whether every head's gradient is the objective's. True where none could be seen."""
        if self.gradient is None:
            return True
        weights, covariance_weights = self._weights(objective)
        expected = weights[:, None] * self._of_mse
        expected.addcmul_(covariance_weights[:, None], self._of_covariance)
        # Loss scaling and accumulation multiply all the gradients alike. The root gives the factor.
        scale = _factors(self.gradient[0], expected[0])
        if not scale > 0:
            return False
        misses = torch.add(self.gradient, expected, alpha=-scale.item()).norm(dim=1)
        samples = expected.shape[1]
        allowed = scale * weights * self._slack * 2 / samples**0.5
        allowed += scale * self._scale_error * expected.norm(dim=1)
        allowed += self._underflow * (1 + self._size) * samples**0.5
        return bool((misses <= allowed).all())

    @cached_property
    def rows_without_gradient(self) -> list[int]:
        if self.gradient is None:
            return []
        rows: list[int] = (~self.gradient.any(1))[self._rows].nonzero().flatten().tolist()
        return rows

    @cached_property
    def broadcast_rows(self) -> list[int]:
        """The heads that are pulled toward the batch's mean, whatever their weight in the loss."""
        if self.gradient is None:
            return []
        paired, broadcast = (
            (self.gradient - _factors(self.gradient, way)[:, None] * way).norm(dim=1)
            for way in (self._of_mse, self._of_mse + 2 * self._of_covariance)
        )
        noise = _LEAST_TOLERANCE * self.gradient.norm(dim=1)
        rows: list[int] = (broadcast + noise < _PLAINLY_CLOSER * paired).nonzero()[:, 0].tolist()
        return rows

    def _weights(self, objective: Objective) -> tuple[Tensor, Tensor]:
        """What each head's mean squared error and covariance count for in the objective."""
        loss = objective.loss(self._errors, self.alpha)
        mse, covariance = (
            torch.zeros_like(weights).index_add_(0, self._rows, weights)
            for weights in torch.autograd.grad(loss, self._errors[:2], materialize_grads=True)
        )
        return mse, covariance


def _factors(seen: Tensor, direction: Tensor) -> Tensor:
    """The multiple of each row of `direction` that comes closest to that row of `seen`."""
    return (seen * direction).sum(-1) / direction.square().sum(-1)
