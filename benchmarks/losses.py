"""The two losses, forward and backward, against torchcell's and PEAL's."""

from functools import partial

import measure
import numpy as np
import torch
import upstream

import dcell_audit


def dcell_step(kind, heads, target):
    for head in heads.values():
        head.grad = None
    outputs = {"linear_outputs": {**heads, "GO:ROOT": heads["GO:0"]}, "root_key": "GO:0"}
    kind(aux_reduction="sum")(heads["GO:0"], outputs, target)[0].backward()


def group_dro_epoch(kind, settings, batch):
    computer = kind(torch.tensor([300, 18, 10, 172]), 0.2, **settings)
    for _ in range(200):
        computer.loss(*batch).backward()
    computer.get_stats()


def run(_work, _options):
    measure.heading("Losses")
    kinds = dcell_audit.DCellLoss, upstream.torchcell("losses.dcell").DCellLoss
    for terms, size in [(2655, 600), (21, 48)]:
        heads = {f"GO:{term}": torch.randn(size, requires_grad=True) for term in range(terms)}
        steps = (partial(dcell_step, kind, heads, torch.randn(size)) for kind in kinds)
        ours, theirs = (measure.call(step, 31) for step in steps)
        measure.row(f"`DCellLoss`, T = {terms:,}, B = {size}", ours, "torchcell", theirs)

    kinds = dcell_audit.GroupDroLossComputer, upstream.peal_group_dro().GroupDroLossComputer
    for size, name, settings in [
        (32, "exponentiated", {}),
        (32, "adjusted", {"adj": np.ones(4)}),
        (32, "greedy", {"btl": True}),
        (4096, "exponentiated", {}),
    ]:
        logits = torch.randn(size, 2, requires_grad=True)
        batch = logits, torch.randint(2, (size,)), torch.randint(4, (size,))
        ours, theirs = (measure.call(partial(group_dro_epoch, k, settings, batch)) for k in kinds)
        measure.row(f"Group DRO, {name}, 200 batches of {size:,}", ours, "PEAL", theirs)
