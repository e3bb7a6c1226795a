"""The parameters of one layer of terms, rounded as the run rounded them and put on the device."""

import numpy as np

from dcell_audit.core.arrays import AnyArray, Array
from dcell_audit.dcell.replay.checkpoint import Weights
from dcell_audit.dcell.replay.device import Device
from dcell_audit.dcell.replay.rounding import Arithmetic

_BATCH_NORM_EPS = np.float32(1e-5)


class Layer:
    """Some of the `units` of every term of a layer. A unit does not depend on its neighbours."""

    def __init__(
        self, weights: Weights, units: slice, arithmetic: Arithmetic, device: Device
    ) -> None:
        def rounded(values: Array) -> AnyArray:
            return arithmetic.round_(values[:, units].copy(order="K"))

        self.arithmetic, self.device = arithmetic, device
        self.host_linear: Array = arithmetic.as_operand_(rounded(weights.linear))
        self.host_bias: Array = rounded(weights.bias)
        self.linear = device.put(self.host_linear)
        gain, shift, mean, variance = weights.batch_norm[:, :, units]
        scale = gain * (1 / np.sqrt(variance + _BATCH_NORM_EPS))

        self.gain = device.put(gain)
        self.parameters = device.put(np.stack([mean, scale, shift, rounded(weights.head)]))

    def activate_(self, sums: AnyArray, terms: AnyArray) -> AnyArray:
        """Turn `sums` [rows, units] into outputs in place, and return their products with the head.

        `terms` names each row's term, or one term for all rows.
        """
        xp, round_ = self.device.xp, self.arithmetic.round_
        mean, scale, shift, head = (self.device.rows(p, terms) for p in self.parameters)
        round_(sums)
        sums -= mean
        sums *= scale
        sums += shift
        round_(xp.tanh(round_(sums), out=sums))
        products = sums @ head[0] if len(terms) == 1 else xp.einsum("ru,ru->r", sums, head)
        self.arithmetic.as_operand_(sums)
        return products

    def activate_batches_(self, sums: AnyArray, term: int, batch_size: int) -> AnyArray:
        """The same in training mode, unrounded, for one term's `sums` [units, samples]."""
        xp, (_, _, shift, head) = self.device.xp, self.parameters[:, term]
        batches = sums.reshape(len(sums), -1, batch_size)
        batches -= xp.einsum("ubs->ub", batches)[..., None] / batch_size
        variance = xp.einsum("ubs,ubs->ub", batches, batches) / batch_size
        batches *= (self.gain[term][:, None] / xp.sqrt(variance + _BATCH_NORM_EPS))[..., None]
        sums += shift[:, None]
        return head @ xp.tanh(sums, out=sums)
