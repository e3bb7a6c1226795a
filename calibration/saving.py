"""Write a simulated run as the files that the audit reads: Lightning checkpoints and tables."""

from pathlib import Path

import numpy as np
import torch

from calibration import kernels
from calibration.problem import Samples
from calibration.training import Training

_VECTORS = ("linear.bias", "batch_norm.weight", "batch_norm.bias")


def write_samples(path: Path, samples: Samples) -> None:
    rows = zip(samples.deleted.tolist(), samples.target.tolist(), strict=True)
    lines = (f"{';'.join(map(_gene_name, genes))},{target:.6f}\n" for genes, target in rows)
    path.write_text("genes,target\n" + "".join(lines))


def write_checkpoint(path: Path, training: Training, step: int) -> None:
    scenario = training.scenario
    weights, first, second = (
        named(training, flat) for flat in (training.weights, training.first, training.second)
    )
    moments = {
        index: {"step": torch.tensor(float(step)), "exp_avg": first[k], "exp_avg_sq": second[k]}
        for index, k in enumerate(weights)
    }
    for term in range(scenario.terms):
        prefix = f"model.subsystems.{term}.batch_norm."
        start, end = training.layout[term : term + 2, kernels.OUTPUT]
        weights[prefix + "running_mean"] = torch.tensor(training.running[0, start:end])
        weights[prefix + "running_var"] = torch.tensor(training.running[1, start:end])
        weights[prefix + "num_batches_tracked"] = torch.tensor(training.batches_seen)
    epoch = (step - 1) // scenario.steps_per_epoch
    loop = {
        "epoch_loop.state_dict": {"_batches_that_stepped": step},
        "epoch_loop.batch_progress": {
            "total": {"ready": step * scenario.accumulation},
            "current": {"ready": (step - epoch * scenario.steps_per_epoch) * scenario.accumulation},
        },
        "epoch_loop.val_loop.batch_progress": {"current": {"ready": 0}},
        "epoch_progress": {"current": {"processed": epoch + 1}},
    }
    group = {"betas": (0.9, 0.999), "amsgrad": False, "params": list(moments)}
    content = {
        "epoch": epoch,
        "global_step": step,
        "state_dict": weights,
        "loops": {"fit_loop": loop},
        "optimizer_states": [{"state": moments, "param_groups": [group]}],
        "hyper_parameters": {"cell_graph": _graph(training), "batch_size": scenario.batch_size},
    }
    torch.save(content, path)


def named(training: Training, flat: np.ndarray) -> dict[str, torch.Tensor]:
    """Weights, or anything laid out like them, under torchcell's names."""
    subsystems, heads = {}, {}
    for term in range(training.scenario.terms):
        links, genes, vectors, head_bias = kernels.parts(flat, training.layout, term)
        subsystems[f"model.subsystems.{term}.linear.weight"] = np.vstack([links, genes]).T.copy()
        for name, vector in zip(_VECTORS, vectors, strict=False):
            subsystems[f"model.subsystems.{term}.{name}"] = vector
        heads[f"model.linear_heads.{term}.weight"] = vectors[kernels.HEAD][None]
        heads[f"model.linear_heads.{term}.bias"] = head_bias
    return {name: torch.tensor(values) for name, values in (subsystems | heads).items()}


class _Store:
    """Pickles as PyG's objects do: as its attributes."""

    def __init__(self, **state: object) -> None:
        vars(self).update(state)


def _graph(training: Training) -> _Store:
    problem = training.problem
    annotations = [(term, gene, 0, 1) for term, own in enumerate(problem.genes) for gene in own]
    edges = sorted((child, term) for term, own in enumerate(problem.children) for child in own)
    nodes = {
        "gene": {"node_ids": [_gene_name(gene) for gene in range(training.scenario.genes)]},
        "gene_ontology": {
            "num_nodes": len(problem.units),
            "stratum_to_terms": dict(enumerate(map(torch.tensor, problem.strata))),
            "go_gene_strata_state": torch.tensor(np.array(annotations, np.float32)),
        },
    }
    links = _Store(_mapping={"edge_index": torch.tensor(edges).T})
    return _Store(
        _node_store_dict={name: _Store(_mapping=store) for name, store in nodes.items()},
        _edge_store_dict={("gene_ontology", "is_child_of", "gene_ontology"): links},
    )


def _gene_name(gene: int) -> str:
    return f"Y{gene:04}W"
