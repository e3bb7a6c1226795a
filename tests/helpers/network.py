"""Random DCell networks, their plain dense forward pass, and runs made from them."""

import numpy as np
import torch
import yaml
from torch import nn

from helpers import literal, logs


class Graph:
    """Pickles as PyG's objects do: as its attributes."""

    def __init__(self, **state):
        vars(self).update(state)


def tf32(values):
    mantissa, exponent = torch.frexp(values.double())
    rounded = mantissa.sign() * (mantissa.abs() * 2**11 + 0.5).floor()
    return torch.ldexp(rounded / 2**11, exponent).float()


class Network(nn.Module):
    def __init__(self, seed, strata=(1, 3, 6, 8), genes=40):
        super().__init__()
        self.random = random = np.random.default_rng(seed)
        torch.manual_seed(seed)
        self.genes = [f"Y{index:03}W" for index in range(genes)]
        self.strata = np.split(random.permutation(sum(strata)), np.cumsum(strata)[:-1])
        self.stratum_to_terms = dict(enumerate(map(torch.tensor, self.strata)))
        self.root = int(self.strata[0][0])
        self.edges = [
            (int(term), int(parent))
            for depth in range(1, len(strata))
            for term in self.strata[depth]
            for parent in np.unique(random.choice(np.concatenate(self.strata[:depth]), 2))
        ]
        terms = range(sum(strata))
        pairs = [(t, g) for t in terms for g in random.choice(genes, random.integers(6), False)]
        self.annotations = random.permutation(np.array(pairs, int).reshape(-1, 2))
        units = random.choice([3, 3, 3, 7], len(terms)).tolist()
        self.subsystems, self.linear_heads = nn.ModuleList(), nn.ModuleList()
        for term in terms:
            inputs = sum(units[c] for c in self.below(term)) + max(len(self.own_genes(term)), 1)
            norm = nn.BatchNorm1d(units[term])
            for values in (norm.weight, norm.running_var):
                nn.init.uniform_(values, 0.3, 1.5)
            for values in (norm.bias, norm.running_mean):
                nn.init.normal_(values, std=0.2)
            linear = nn.Linear(inputs, units[term])
            self.subsystems.append(nn.ModuleDict({"linear": linear, "batch_norm": norm}))
            self.linear_heads.append(nn.Linear(units[term], 1))
        self.eval().requires_grad_(False)

    def below(self, term):
        return [child for child, parent in self.edges if parent == term]

    def own_genes(self, term):
        return self.annotations[self.annotations[:, 0] == term, 1]

    def samples(self, count, sizes=(3,)):
        deleted = [
            self.random.choice(self.genes, n, False) for n in self.random.choice(sizes, count)
        ]
        return [list(map(str, d)) for d in deleted], torch.randn(count).mul(0.3).add(0.1)

    def heads(self, deleted, precision="float32"):
        present = torch.tensor([[float(g not in names) for g in self.genes] for names in deleted])
        outputs, heads = {}, torch.zeros(len(self.subsystems), len(deleted))
        narrow = precision in ("bfloat16", "float16")
        dtype = getattr(torch, precision) if narrow else torch.float32

        def linear(layer, x, operand=lambda values: values.to(dtype).float()):
            return (operand(x) @ operand(layer.weight).T + layer.bias.to(dtype).float()).to(dtype)

        for term in np.concatenate(self.strata[::-1]).tolist():
            own = self.own_genes(term)
            states = present[:, own] if len(own) else torch.zeros(len(deleted), 1)
            x = torch.cat([*(outputs[child].float() for child in self.below(term)), states], 1)
            parts = self.subsystems[term]
            z = (
                linear(parts["linear"], x, tf32)
                if precision == "tf32"
                else linear(parts["linear"], x)
            )
            outputs[term] = parts["batch_norm"](z).tanh()
            heads[term] = linear(self.linear_heads[term], outputs[term])[:, 0]
        return heads

    def graph(self):
        ontology = {
            "num_nodes": len(self.subsystems),
            "node_ids": [f"GO:{term:07}" for term in range(len(self.subsystems))],
            "stratum_to_terms": self.stratum_to_terms,
            "go_gene_strata_state": torch.tensor(
                np.pad(self.annotations, ((0, 0), (0, 2)))
            ).float(),
        }
        nodes = {"gene": {"node_ids": self.genes}, "gene_ontology": ontology}
        edges = Graph(_mapping={"edge_index": torch.tensor(self.edges).reshape(-1, 2).T})
        return Graph(
            _node_store_dict={name: Graph(_mapping=store) for name, store in nodes.items()},
            _edge_store_dict={("gene_ontology", "is_child_of", "gene_ontology"): edges},
        )

    def save(self, path, step=9, batch_size=8, batches=0, prefix="model.", mid_epoch=False):
        loop = {
            "epoch_loop.state_dict": {"_batches_that_stepped": step + (not mid_epoch)},
            "epoch_progress": {"current": {"processed": int(not mid_epoch)}},
            "epoch_loop.val_loop.batch_progress": {"current": {"ready": batches}},
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        content = {
            "epoch": 0,
            "state_dict": self.state_dict(prefix=prefix),
            "hyper_parameters": {"cell_graph": self.graph(), "batch_size": batch_size},
            "loops": {"fit_loop": loop},
        }
        torch.save(content, path)
        return path


def write_samples(path, deleted, target):
    rows = zip(deleted, target.tolist(), strict=True)
    return logs.write_csv(path, [{"genes": ";".join(g), "target": y} for g, y in rows])


def write_run(
    folder,
    network,
    samples,
    regime,
    settings,
    *,
    precision="float32",
    ranks=1,
    off_by=(1, 1),
    logged_step=9,
    **saving,
):
    """A Lightning folder with one validation. `off_by` scales its primary and auxiliary loss."""
    deleted, target = samples
    true = literal.validation_epoch(
        network.heads(deleted, precision), target, network.root, 8, ranks
    )
    primary, auxiliary = true["primary"] * off_by[0], true[regime] * off_by[1]
    row = {"epoch": 0, "step": logged_step, "val/loss": primary + 0.3 * auxiliary}
    row |= {"val/primary_loss": primary, "val/auxiliary_loss": auxiliary}
    folder /= "version_0"
    logs.write_csv(folder / "metrics.csv", [row])
    if settings:
        (folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
    network.save(
        folder / "checkpoints" / "last.ckpt", batches=-(-len(target) // (8 * ranks)), **saving
    )
    return true
