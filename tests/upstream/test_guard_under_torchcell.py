import json

import pytest
import torch

from dcell_audit import WrongObjective, audit
from dcell_audit.capture.lightning import CaptureLoss

from helpers.before_the_fix import MODELS, FixedLoss, OldLoss, train
from helpers.fixtures import only
from helpers.processes import run_script


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_bug_is_stopped_on_its_first_step(tmp_path, model, precision):
    with pytest.raises(WrongObjective, match=r"found legacy at step 0.*\[16, 1\].*heads \[16\]"):
        train(tmp_path, model, OldLoss(), [CaptureLoss(expect="mean")], precision=precision)


@pytest.mark.parametrize("model", MODELS)
def test_unguarded_it_gives_one_warning_and_captures_that_prove_it(tmp_path, model):
    with pytest.warns(RuntimeWarning, match="found legacy") as warned:
        train(tmp_path, model, OldLoss(), [CaptureLoss()])
    assert sum("dcell-audit" in str(warning.message) for warning in warned) == 1
    run = only(audit(tmp_path))
    assert (run.status, run.basis, run.regimes) == ("affected", "recomputed", ("legacy",))


@pytest.mark.parametrize("model", MODELS)
def test_the_fixed_loss_trains_bit_for_bit_as_it_would_have(tmp_path, model):
    guard = CaptureLoss(expect="sum")
    weights = [
        train(tmp_path, model, FixedLoss(aux_reduction="sum"), callbacks, precision="bf16-mixed")
        for callbacks in ([guard], [])
    ]
    assert guard.recorder.checked_step == 5
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_a_loss_that_the_trainer_calls_without_the_heads(tmp_path):
    with pytest.warns(RuntimeWarning, match="could not check.*not called with"):
        train(tmp_path, "DCell", torch.nn.MSELoss(), [CaptureLoss(expect="sum")])


def test_two_ranks(tmp_path):
    done = run_script("before_the_fix.py", tmp_path)
    assert done.returncode == 0, done.stderr
    expected = {
        f"{model}, columns={columns}": "legacy at step 0" if columns else "checked step 2"
        for model in MODELS
        for columns in (True, False)
    }
    for rank in (0, 1):
        assert json.loads((tmp_path / f"rank-{rank}.json").read_text()) == expected
