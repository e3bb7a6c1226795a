"""torchcell's own task and loaders for a small problem. Only tests/upstream can import this."""

import problems
import upstream
from torch_geometric.loader import DataLoader

BATCH_SIZE = 16


def regression_task(network, graph, loss, **options):
    return upstream.torchcell("trainers.int_dcell").RegressionTask(
        network,
        graph,
        {"type": "AdamW", "lr": 1e-3},
        {"type": "ReduceLROnPlateau"},
        loss_func=loss,
        plot_every_n_epochs=10**6,
        device="cpu",
        **options,
    )


def data_loaders(problem, graph):
    """For training and for validation."""
    follow = ["perturbation_indices", "go_gene_strata_state"]
    return [
        DataLoader(problems.as_graphs(graph, samples), BATCH_SIZE, follow_batch=follow)
        for samples in (problem.train, problem.val)
    ]
