import numpy as np
import pandas as pd
import torch

from dcell_audit import audit

from helpers.datasets import write_dataset
from helpers.fixtures import only, rules
from helpers.simulated import scenario, trained, write_run


def audited(run, *tables):
    return only(audit("run", data=[trained(run) / f"{table}.csv" for table in tables]))


def gradients(result):
    return [one for one in result.evidence if one.source == "gradients"]


def test_a_broadcast_on_two_ranks_is_caught_whatever_the_config_says(tmp_path):
    write_run(tmp_path / "run", run := scenario("legacy"), "mean")
    result = audited(run, "val")
    assert (result.status, result.basis) == ("affected", "recomputed")
    assert result.regimes == ("mean-broadcast", "legacy")
    (evidence,) = gradients(result)
    assert np.median(evidence.heads.heads) < 0.5 < evidence.heads.root


def test_an_honest_run_passes_once_its_training_samples_are_given(tmp_path):
    write_run(tmp_path / "run", run := scenario("mean", signal=0.0), "mean")
    undecided = audited(run, "val")
    assert rules(undecided)[0] == "declared-objective"
    assert "training samples with --data" in undecided.findings[0].next_step
    result = audited(run, "val", "train")
    assert (result.status, result.regimes) == ("unaffected", ("mean",))


def test_a_dataset_gives_its_training_split(tmp_path):
    write_run(tmp_path / "run", run := scenario("mean", signal=0.0), "mean")
    table = pd.concat(pd.read_csv(trained(run) / f"{name}.csv") for name in ("val", "train"))
    splits = {"index_seed_42.json": range(2000)}
    genes, training = table.genes.str.split(";"), range(2000, len(table))
    write_dataset(tmp_path / "dataset", genes, table.target, splits, training)
    assert only(audit("run", data="dataset")).status == "unaffected"


def test_a_resumed_part_answers_only_for_its_own_steps(tmp_path):
    write_run(tmp_path / "run", run := scenario("legacy"), "mean", first_logged=1500)
    result = audited(run, "val")
    assert result.status == "inconclusive"
    assert "needs 1,000 steps of training and has 450" in gradients(result)[0].reason


def test_weights_alone_clear_nothing_if_the_config_names_an_earlier_checkpoint(tmp_path):
    run = scenario("mean")
    for name, settings in {"run": {}, "warm": {"model": {"checkpoint_path": "old.ckpt"}}}.items():
        path = write_run(tmp_path / name, run, "mean", **settings)
        content = torch.load(path, weights_only=False)
        torch.save(content | {"optimizer_states": []}, path)
    data = [trained(run) / "val.csv", trained(run) / "train.csv"]
    assert only(audit("run", data=data)).status == "unaffected"
    assert "may have begun in another run" in gradients(only(audit("warm", data=data)))[0].reason


def test_a_damaged_optimizer_state_is_named_and_decides_nothing(tmp_path):
    path = write_run(tmp_path / "run", run := scenario("legacy"), "mean")
    content = torch.load(path, weights_only=False)
    del content["optimizer_states"][0]["state"]
    torch.save(content, path)
    result = audited(run, "val")
    assert rules(result)[0] == "regime-undecided"
    assert "training state could not be tested. last.ckpt" in result.findings[0].message
