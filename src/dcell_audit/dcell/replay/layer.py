"""One layer of terms as torch tensors, with the rounding of the run's precision."""

import torch
from torch import Tensor

from dcell_audit.core.arrays import Array
from dcell_audit.dcell.replay.checkpoint import Weights

_BATCH_NORM_EPS = 1e-5
# The root-mean-square relative error of a rounding, as a share of the format's epsilon.
_ROUNDING_RMS = 0.21
_TF32_EPS = 2.0**-10
_TF32_DROPPED_BITS = 13


class Arithmetic:
    """How a precision rounds. Sums are always float32.

    "bfloat16" and "float16" round every operand and result, as autocast does. "tf32" rounds only
    the operands of the subsystems' products, as a GPU does that is allowed to.
    """

    def __init__(self, name: str) -> None:
        self.is_tf32 = name == "tf32"
        self.dtype: torch.dtype = torch.float32 if self.is_tf32 else getattr(torch, name)

    def round_(self, values: Tensor) -> Tensor:
        return values if self.dtype == torch.float32 else values.copy_(values.to(self.dtype))

    def as_operand_(self, rounded: Tensor) -> Tensor:
        if self.is_tf32:
            bits = rounded.view(torch.int32)
            bits.add_(1 << _TF32_DROPPED_BITS - 1).bitwise_and_(-1 << _TF32_DROPPED_BITS)
        return rounded

    def doubt(self, sums: Tensor, weight_norms: Tensor) -> Tensor:
        """How far another kernel's matrix product may lie from ours, as a standard deviation.

        In float32 a GPU may round both operands to TF32; no input is larger than 1. In the narrow
        formats it may round once more than we do: before the bias, or between partial sums.
        """
        if self.dtype == torch.float32:
            return weight_norms * (_ROUNDING_RMS * _TF32_EPS * 2**0.5)
        return sums.abs() * (_ROUNDING_RMS * torch.finfo(self.dtype).eps)


class Layer:
    def __init__(self, weights: Weights, arithmetic: Arithmetic, device: torch.device) -> None:
        def rounded(values: Array) -> Tensor:
            return torch.from_numpy(values).to(device).to(arithmetic.dtype).float()

        self.arithmetic = arithmetic
        self.linear = rounded(weights.linear)
        if arithmetic.is_tf32:
            self.linear = arithmetic.as_operand_(self.linear.clone())
        self.bias = rounded(weights.bias)
        self.head = rounded(weights.head)
        self.head_bias = rounded(weights.head_bias)
        gain, self.shift, self.mean, variance = torch.from_numpy(weights.batch_norm).to(device)
        self.scale = gain * (variance + _BATCH_NORM_EPS).rsqrt()

    def activate_(self, sums: Tensor, terms: Tensor) -> Tensor:
        """Turn `sums` into outputs in place, and return the heads before their last rounding.

        `terms` names each row's term, or one term for all rows.
        """
        round_ = self.arithmetic.round_
        round_(sums).sub_(self.mean.index_select(0, terms))
        sums.mul_(self.scale.index_select(0, terms)).add_(self.shift.index_select(0, terms))
        round_(round_(sums).tanh_())
        heads = (sums * self.head.index_select(0, terms)).sum(1)
        self.arithmetic.as_operand_(sums)
        return heads.add_(self.head_bias.index_select(0, terms))
