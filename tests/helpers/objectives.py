"""Right and wrong DCell losses, written out as a lab would write them."""

import torch
from torch import nn

REGIMES = ("sum", "mean", "sum-broadcast", "mean-broadcast", "legacy", "root-only")
FAULTS = ("primary-broadcast", "detached-heads", "unknown")


def paired(head, target):
    return nn.functional.mse_loss(head.flatten(), target.flatten())


def broadcast(head, target):
    return nn.functional.mse_loss(*torch.broadcast_tensors(head.flatten(), target.reshape(-1, 1)))


class Loss(nn.Module):
    """The root is "GO:0". The faults are variants of `mean`."""

    def __init__(self, regime, weight=0.3):
        super().__init__()
        self.regime, self.weight = regime, weight

    def forward(self, predictions, outputs, target):
        regime = self.regime
        skipped = ("GO:ROOT",) if regime == "legacy" else ("GO:ROOT", "GO:0")
        heads = [head for key, head in outputs["linear_outputs"].items() if key not in skipped]
        heads = heads[::2] if regime == "unknown" else heads
        heads = [head.detach() for head in heads] if regime == "detached-heads" else heads
        error = broadcast if regime in ("legacy", "sum-broadcast", "mean-broadcast") else paired
        errors = torch.stack([error(head, target) for head in heads])
        auxiliary = errors.sum() if regime.startswith("sum") else errors.mean()
        primary = (broadcast if regime == "primary-broadcast" else paired)(predictions, target)
        total = primary if regime == "root-only" else primary + self.weight * auxiliary
        return total, {"primary_loss": primary, "auxiliary_loss": auxiliary}


def arguments(values, target):
    """The loss's arguments for heads [T, B], as torchcell's DCell gives them."""
    heads = {f"GO:{term}": head for term, head in enumerate(values)}
    outputs = {"linear_outputs": {**heads, "GO:ROOT": heads["GO:0"]}, "root_key": "GO:0"}
    return heads["GO:0"], outputs, target
