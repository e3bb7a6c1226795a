"""The fast path against the plain dense forward pass."""

import numpy as np
import pytest

from dcell_audit.dcell.replay import device, hierarchy, plan
from dcell_audit.dcell.replay.batching import Batching, epoch_targets
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.evaluation import evaluate

from helpers import literal
from helpers.network import Network

# A sum in another order can flip a rounding, which moves one sample's head by a unit.
TOLERANCES = {"float32": 2e-6, "tf32": 2e-5, "bfloat16": 1e-4, "float16": 2e-5}
# "cpu" is NumPy. Any other name goes to torch, so "cpu:0" runs the code that a GPU runs.
DEVICES = ["cpu", "cpu:0"]


def check(tmp_path, network, sizes, precision="float32", count=61, batching=(8, 1), on="cpu"):
    deleted, target = network.samples(count, sizes)
    checkpoint = Checkpoint(network.save(tmp_path / "last.ckpt"))
    pairs = [(s, network.genes.index(gene)) for s, genes in enumerate(deleted) for gene in genes]
    deletions = plan.Deletions(*np.array(pairs, int).reshape(-1, 2).T)
    targets = epoch_targets(target.numpy(), Batching(*batching))
    made = plan.make_plan(checkpoint.hierarchy, deletions, targets.weights)
    result = evaluate(checkpoint.hierarchy, checkpoint.weights, made, targets, precision, on)
    got = {regime: float(result.errors.auxiliary(regime)) for regime in literal.REGIMES}
    heads = network.heads(deleted, precision)
    expected = literal.validation_epoch(heads, target, network.root, *batching)
    got["primary"] = float(result.errors.primary)
    assert got == pytest.approx(expected, rel=TOLERANCES[precision])
    low, high = result.legacy_range
    for order in (target.argsort(), heads.mean(0).argsort()):
        legacy = literal.validation_epoch(heads[:, order], target[order], network.root, *batching)
        assert batching[1] > 1 or low - 1e-4 <= legacy["legacy"] <= high + 1e-4
    return made


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("route", ["sparse", "dense", "both"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("on", DEVICES)
def test_random_hierarchies(tmp_path, monkeypatch, precision, route, seed, on):
    monkeypatch.setattr(plan, "_DENSE_ABOVE", {"sparse": 1e9, "dense": -1, "both": 0.5}[route])
    made = check(tmp_path, Network(seed), (0, 1, 2, 3, 25, 40), precision, on=on)
    assert bool(made.dense) == (route != "sparse")


@pytest.mark.parametrize("strata", [(1,), (1, 1, 1, 1), (2, 30)])
@pytest.mark.parametrize("sizes", [(0,), (2,)])
@pytest.mark.parametrize("on", DEVICES)
def test_odd_shapes(tmp_path, strata, sizes, on):
    check(tmp_path, Network(5, strata), sizes, on=on)


@pytest.mark.parametrize(
    ("count", "batching"), [(1, (8, 1)), (61, (1, 1)), (61, (8, 3)), (2, (8, 5))]
)
def test_batches_and_ranks(tmp_path, count, batching):
    check(tmp_path, Network(1), (2, 3), count=count, batching=batching)


def test_chunks_tiles_blocks_and_split_layers(tmp_path, monkeypatch):
    for module, name, value in [
        (plan, "_CHUNK_SAMPLES", 10),
        (plan, "_DENSE_ROWS", 7),
        (device.Device, "block_values", 20),
        (device.Device, "tile_units", 2),
        (hierarchy, "_LAYER_TERMS", 2),
    ]:
        monkeypatch.setattr(module, name, value)
    made = check(tmp_path, Network(2), (1, 2, 30))
    assert min(len(made.sparse), len(made.dense)) > 2
