import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from calibration.scenario import draw
from calibration.trials import RIGHT_INPUTS, trials
from dcell_audit.dcell.regimes import REGIMES
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.samples import read_sample_table
from dcell_audit.dcell.training_state.examination import examine
from dcell_audit.dcell.training_state.training import Training

from helpers.simulated import last_checkpoint, scenario, trained

MEAN_BROADCASTS = ("mean-broadcast", "legacy")
HEAD_PARAMETERS = range(4 * 42 + 2, 6 * 42)  # the optimizer's numbers, without the root's


def examined(run, edit=None, **changes):
    path, samples = last_checkpoint(run), read_sample_table(trained(run) / "train.csv")
    if edit:
        content = torch.load(path, weights_only=False)
        edit(content)
        torch.save(content, path := type(path)("edited.ckpt"))
    checkpoint = Checkpoint(path)
    training = Training.of(checkpoint, 0.3, 32, 2, resumed_at=run.first_step)
    return examine(checkpoint, replace(samples, **changes), training)


@pytest.mark.parametrize(
    ("run", "allows"),
    [
        (scenario("mean"), ("mean",)),
        (scenario("sum", clip=0.01, precision="bf16-mixed"), ("sum",)),
        (scenario("legacy"), MEAN_BROADCASTS),
        (scenario("sum-broadcast", clip=0.01, precision="bf16-mixed"), ("sum-broadcast",)),
        (scenario("legacy", warm_start="mean"), MEAN_BROADCASTS),
        (scenario("mean", warm_start="legacy"), ("mean",)),
    ],
    ids=lambda value: getattr(value, "regime", ""),
)
def test_a_long_run_is_decided_and_no_wrong_input_turns_the_verdict(run, allows):
    found = list(trials(run, trained(run)))
    assert [t.found.allows for t in found if t.inputs == RIGHT_INPUTS][-1] == allows
    assert [t for t in found if t.is_wrong] == []


@pytest.mark.parametrize("regime", ["legacy", "mean"])
def test_unused_signal_decides_a_run_whose_moments_are_still_loud(regime):
    found = examined(scenario(regime, target_mean=0.8, signal=0.8))
    assert found.allows == (MEAN_BROADCASTS if regime == "legacy" else ("mean",))
    assert ("leave the signal in their inputs unused" in found.reason) == (regime == "legacy")
    assert np.median(found.heads.heads if found.heads else 1) >= 1


def test_paired_heads_that_are_too_slow_to_learn_are_not_accused():
    run = scenario("mean", warm_start="legacy", signal=0.8, steps=1000, rate=1e-7, final_rate=1e-7)
    assert [trial for trial in trials(run, trained(run)) if trial.is_wrong] == []


def test_larger_targets_do_not_make_paired_heads_look_idle():
    run = draw(2103)  # its root overfits tenfold, so the root's slope does not give the scale away
    checkpoint, val = Checkpoint(last_checkpoint(run)), read_sample_table(trained(run) / "val.csv")
    larger = replace(val, target=val.target * 10)
    found = examine(checkpoint, larger, Training.of(checkpoint, 0.3, 32, 2))
    assert "leave the signal in their inputs unused" in found.reason
    assert "mean" in found.allows


def test_signs_from_earlier_training_do_not_clear_a_broadcast():
    run = scenario("legacy", warm_start="mean", signal=0.5, steps=1000, rate=1e-7, final_rate=1e-7)
    found = examined(run)
    assert int(re.search(r"(\d+) of 41 heads rise", found.reason)[1]) > 35
    assert "mean" not in found.allows or not found.decides
    assert not examined(run, without_optimizer).decides


def test_moments_from_a_broadcast_do_not_accuse_the_part_that_resumed_it():
    run = scenario("mean", warm_start="sum-broadcast", resumed=True, steps=1000)
    assert "mean" in examined(run).allows


def test_epochs_of_two_steps_leave_little_noise_and_are_no_broadcast():
    assert "mean" in examined(scenario("mean", steps_per_epoch=2, batch_size=32, ranks=4)).allows


def without_optimizer(content):
    del content["optimizer_states"]


def with_sgd(content):
    content["optimizer_states"][0]["param_groups"] = [{"momentum": 0.9, "params": []}]


def with_two_groups(content):
    content["optimizer_states"][0]["param_groups"] *= 2


@pytest.mark.parametrize("edit", [without_optimizer, with_sgd, with_two_groups])
def test_without_adams_moments_only_new_weights_can_be_cleared(edit):
    assert examined(scenario("mean"), edit).allows == ("sum", "mean")
    assert examined(scenario("legacy"), edit).allows == REGIMES.all
    assert examined(scenario("mean", warm_start="legacy"), edit).allows == REGIMES.all


def frozen(content):
    for number in HEAD_PARAMETERS:
        del content["optimizer_states"][0]["state"][number]


def scaled_moments(factor):
    def edit(content):
        for number in HEAD_PARAMETERS:
            state = content["optimizer_states"][0]["state"][number]
            state["exp_avg"] *= factor
            state["exp_avg_sq"] *= factor**2

    return edit


def diverged(content):
    content["state_dict"]["model.subsystems.5.linear.weight"][0, 0] = torch.nan


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (frozen, "was never trained"),
        (scaled_moments(0), "received no gradient"),
        (scaled_moments(6), "fits neither sum (0.3) nor mean (0.0073)"),
        (scaled_moments(np.nan), "optimizer state holds NaN"),
        (diverged, "puts out NaN"),
    ],
)
def test_a_state_that_fits_no_known_training_says_why(edit, cause):
    found = examined(scenario("mean"), edit)
    assert found.allows == REGIMES.all
    assert cause in found.reason


def test_samples_that_cannot_be_the_runs_say_why():
    run = scenario("legacy")
    samples = read_sample_table(trained(run) / "train.csv")
    for changes, cause in [
        ({"target": samples.target + 1}, "on another scale"),
        ({"target": np.full_like(samples.target, 0.1)}, "all the same"),
        ({"target": samples.target[:100]}, "needs 256 samples and has 100"),
        ({"names": [f"other{name}" for name in samples.names]}, "100% of the samples' genes"),
    ]:
        found = examined(run, **changes)
        assert (found.allows, cause in found.reason) == (REGIMES.all, True), found.reason


def test_a_short_run_cannot_be_told():
    assert examined(scenario("legacy", steps=100)).reason == (
        "It cannot tell, because the test needs 1,000 steps of training and has 100."
    )
