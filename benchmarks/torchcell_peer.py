"""Seconds that torchcell needs to evaluate a checkpoint on a validation table, under one regime.

Both models cost the same for every batch, so a few batches are timed and scaled to the table.
Imports, loading and building batches are left out, which favours the baselines.
"""

import argparse
import contextlib
import io
import json
import time

import fast_gather
import literal_losses
import pandas as pd
import problems
import torch
import upstream
from torch_geometric.data import Batch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkpoint")
parser.add_argument("table")
args = parser.parse_args()

checkpoint = torch.load(args.checkpoint, weights_only=False, map_location="cpu")
graph = checkpoint["hyper_parameters"]["cell_graph"]
weights = {key.removeprefix("model."): value for key, value in checkpoint["state_dict"].items()}
table = pd.read_csv(args.table)
samples = list(zip(table["genes"].str.split(";"), table["target"], strict=True))

seconds = {}
for name, kind, as_graphs, size, repeats in [
    ("torchcell", upstream.torchcell("models.dcell").DCell, problems.as_graphs, 300, 1),
    ("fast_gather", fast_gather.FastGatherDCell, fast_gather.as_graphs, 600, 3),
]:
    with contextlib.redirect_stdout(io.StringIO()):
        model = kind(graph).eval()
    model.load_state_dict(weights, strict=False)
    graphs = as_graphs(graph, samples[:size])
    batch = Batch.from_data_list(graphs, follow_batch=["go_gene_strata_state"])
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        with torch.no_grad():
            literal_losses.evaluate(
                "sum", 0.3, *model(graph, batch), batch["gene"].phenotype_values
            )
        times.append(time.perf_counter() - start)
    seconds[name] = round(min(times) * len(samples) / size, 1)
print(json.dumps(seconds))
