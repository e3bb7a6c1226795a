"""DCell's forward pass by plain matrix products, term by term."""

from collections.abc import Iterator

import numpy as np

from dcell_audit.core.arrays import AnyArray
from dcell_audit.dcell.replay.hierarchy import Hierarchy
from dcell_audit.dcell.replay.layer import Layer
from dcell_audit.dcell.replay.plan import Deletions


def dense_outputs(
    hierarchy: Hierarchy,
    layers: list[Layer],
    deletions: Deletions,
    samples: int,
    training_batch: int | None = None,
) -> Iterator[tuple[int, AnyArray, AnyArray]]:
    """Each term, its outputs [units, samples], and its head before the bias is added.

    With `training_batch`, BatchNorm is in training mode on batches of that many samples.
    """
    device = layers[0].device
    present = device.empty(len(hierarchy.gene_names), samples)
    present[:] = 1
    present[device.put(deletions.gene), device.put(deletions.sample)] = 0
    outputs: dict[int, AnyArray] = {}
    for stage in hierarchy.stages:
        for index in stage.layers:
            terms, layer = hierarchy.layers[index], layers[index]
            bias = device.put(layer.host_bias[:, :, None])
            for slot, row in enumerate(hierarchy.inputs[index].starts.tolist()):
                term = terms[slot]
                below = [outputs[child] for child in hierarchy.children[term]]
                genes = device.rows(present, device.put(hierarchy.genes[term]))
                x = device.xp.concatenate([*below, genes]) if below else genes
                z = outputs[term] = layer.linear[row : row + len(x)].T @ x
                if training_batch:  # the batch's mean takes the bias with it
                    yield term, z, layer.activate_batches_(z, slot, training_batch)
                else:
                    z += bias[slot]
                    yield term, z, layer.activate_(z.T, device.put(np.array([slot])))
        for term in stage.spent:
            del outputs[term]
