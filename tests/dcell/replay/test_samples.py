import pandas as pd
import pytest

from dcell_audit import UsageError, audit
from dcell_audit.dcell.replay.splits import find_splits

from helpers import logs
from helpers.datasets import write_dataset
from helpers.fixtures import only, rules
from helpers.network import Network, write_run, write_samples


def read(path):
    samples = find_splits(path)[0].samples()
    genes = [[samples.names[g] for g in samples.gene[samples.sample == s]] for s in (0, 1)]
    return genes, samples.target.tolist()


EXPECTED = [["YA", "YB-A"], ["YC"]], [0.5, -0.25]


@pytest.mark.parametrize(
    "text",
    [
        "genes,target\nYA;YB-A,0.5\nYC,-0.25\n",
        'Validation\n\nGenes;Target\n"ya; yb-a";0,5\n;\nyc;-0,25',
        "target\tgene_1\tGene 2\n0.5\tYA\tYB-A\n-0.25\tYC\t\n",
        "gene_a,gene_b,target\nYA,YB-A,0.5\nYC,NA,-0.25\n",
    ],
)
def test_table_forms(tmp_path, text):
    (tmp_path / "val.csv").write_text(text)
    assert read(tmp_path / "val.csv") == EXPECTED


def test_parquet_with_lists_of_genes(tmp_path):
    pd.DataFrame({"genes": EXPECTED[0], "target": EXPECTED[1]}).to_parquet("val.parquet")
    assert read(tmp_path / "val.parquet") == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("genes,target\nYA,0.5\nYC,\n", r"data row 2 \(YC\) has no finite target"),
        ("genes,target\nYA,nan\n", "data row 1"),
        ("genes;target\nYA;YB;0,5\n", "quote cells"),
        ("genes,score\nYA,1\n", "'target'"),
        ("genes,target\n", "no samples"),
    ],
)
def test_a_bad_table_is_a_wrong_call(tmp_path, text, cause):
    (tmp_path / "val.csv").write_text(text)
    with pytest.raises(UsageError, match=f"val.csv: .*{cause}"):
        audit(tmp_path, data="val.csv")


def test_each_run_finds_its_own_samples(tmp_path):
    network, other = Network(0), Network(1, genes=90)
    deleted, target = network.samples(90)
    splits = {
        "index_seed_1.json": range(40),
        "index_seed_42.json": range(40, 80),
        "perturbation_subset_1e02/index_1e02_seed_42.json": range(0, 90, 7),
    }
    write_dataset(tmp_path / "dataset", deleted, target, splits)
    (tmp_path / "dataset/data_module_cache/index_details_seed_1.json").write_text("{}")
    expected = {"table/version_0": "val.csv"}
    for number, (name, own) in enumerate(splits.items()):
        samples = [deleted[index] for index in own], target[list(own)]
        write_run(tmp_path / "runs" / f"r{number}", network, samples, "legacy", logs.config())
        expected[f"r{number}/version_0"] = f"dataset/data_module_cache/{name}"
    samples = other.samples(40)
    write_run(tmp_path / "runs" / "table", other, samples, "legacy", logs.config())
    write_samples(tmp_path / "val.csv", *samples)
    before = sorted(tmp_path.rglob("*"))
    result = audit("runs", data=["val.csv", "dataset"])
    assert {run.id: run.samples for run in result.runs} == expected
    assert {tuple(rules(run)) for run in result.runs} == {("legacy-objective",)}
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("fault", ["cut off", "lacks"])
def test_a_damaged_dataset_is_a_finding(tmp_path, fault):
    network = Network(0)
    samples = network.samples(40)
    indices = range(1, 41) if fault == "lacks" else range(40)
    write_dataset(tmp_path / "dataset", *samples, {"index_seed_42.json": indices})
    if fault == "cut off":
        records = tmp_path / "dataset/processed/lmdb/data.mdb"
        records.write_bytes(records.read_bytes()[:12288])
    write_run(tmp_path / "run", network, samples, "mean", logs.config())
    run = only(audit("run", data="dataset"))
    assert rules(run) == ["regime-undecided", "samples-unusable"]
    assert fault in run.findings[1].message
