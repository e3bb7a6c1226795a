"""The guard's error keeps a step out of the log. The audit must still learn of it."""

import pytest
import torch
import yaml

from dcell_audit import Recorder, WrongObjective, audit

from helpers import literal, logs
from helpers.fixtures import only, rules


class Loss(torch.nn.Module):
    def forward(self, predictions, outputs, target):
        heads = list(outputs["linear_outputs"].values())
        primary = ((predictions - target) ** 2).mean()
        auxiliary = literal.auxiliary(heads, target, 0, self.regime)
        return primary + 0.3 * auxiliary, {"primary_loss": primary, "auxiliary_loss": auxiliary}


@pytest.mark.parametrize(("then", "status"), [("sum-broadcast", "affected"), ("mean", "mismatch")])
def test_a_run_that_the_guard_stopped_does_not_pass(tmp_path, then, status):
    torch.manual_seed(0)
    folder, loss, rows = tmp_path / "run/version_0", Loss(), []
    recorder = Recorder(folder, expect="sum")

    def train(step, regime):
        loss.regime, heads = regime, torch.randn(5, 16, requires_grad=True)
        outputs = {
            "linear_outputs": {f"GO:{t}": h for t, h in enumerate(heads)},
            "root_key": "GO:0",
        }
        with recorder.step(loss, step):
            total, parts = loss(outputs["linear_outputs"]["GO:0"], outputs, torch.randn(16))
            total.backward()
        values = {"loss": total, **parts}
        rows.append({"step": step} | {f"train/{k}": v.item() for k, v in values.items()})

    train(0, "sum")
    with pytest.raises(WrongObjective):
        train(1, then)
    logs.write_csv(folder / "metrics.csv", rows)
    (folder / "hparams.yaml").write_text(yaml.safe_dump(logs.config("sum")))
    run = only(audit(tmp_path))
    assert (run.status, "guard-objected" in rules(run)) == (status, then == "mean")
