import pytest
import torch

from dcell_audit import WrongObjective, audit

from helpers.fixtures import only, rules
from helpers.train import Task, fit, train, train_apart

pytestmark = pytest.mark.filterwarnings("ignore")

GUARDED = {"expect": "mean"}
WAYS_TO_TRAIN = [
    {},
    {"accumulate_grad_batches": 3},
    {"precision": "bf16-mixed"},
    {"precision": "64-true"},
    {"scaler": True},
    {"scaler": True, "task": {"manual": True}},
    {"task": {"manual": True}},
    {"gradient_clip_val": 1e-3},
    {"log_every_n_steps": 1000},
]


@pytest.mark.parametrize(
    "options", [{"accumulate_grad_batches": 3}, {"precision": "bf16-mixed"}], ids=str
)
def test_accumulation_and_mixed_precision(tmp_path, options):
    train(tmp_path, "legacy", **options)
    run = only(audit(tmp_path))
    assert (rules(run), run.basis) == (["legacy-objective"], "recomputed")


@pytest.mark.parametrize("options", WAYS_TO_TRAIN, ids=str)
def test_guarded_training_is_bit_for_bit_the_same(tmp_path, options):
    guarded, checked_step = train(tmp_path, "mean", capture=GUARDED, **options)
    plain, _ = train(tmp_path, "mean", capture=False, **options)
    assert checked_step is not None
    torch.testing.assert_close(guarded, plain, rtol=0, atol=0)
    assert len({path.read_bytes() for path in tmp_path.rglob("metrics.csv")}) <= 1


@pytest.mark.parametrize("options", WAYS_TO_TRAIN, ids=str)
@pytest.mark.parametrize("regime", ["legacy", "detached-heads"])
def test_the_first_step_stops_a_wrong_run(tmp_path, options, regime):
    with pytest.raises(WrongObjective, match=f"found {regime} at step 0"):
        train(tmp_path, regime, capture=GUARDED, **options)


def test_a_loss_that_is_only_logged_is_not_taken_for_the_one_that_trains(tmp_path):
    class TrainsOnAnother(Task):
        def training_step(self, batch, index):
            super().training_step(batch, index)
            return self.model(batch[0]).square().mean()

    with pytest.raises(WrongObjective, match="no gradient came back"):
        fit(tmp_path, TrainsOnAnother("mean"), GUARDED)


def test_an_error_in_training_is_not_hidden_and_leaves_no_hooks(tmp_path):
    class Fails(Task):
        def on_after_backward(self):
            raise KeyError("the user's own")

    with pytest.raises(KeyError, match="own"):
        fit(tmp_path, task := Fails("legacy"), GUARDED)
    assert not task.loss_func._forward_hooks | task.loss_func._forward_pre_hooks


def test_a_fit_that_ends_unchecked_says_so(tmp_path):
    task = Task("mean")
    task.on_train_batch_start = lambda *_: -1
    with pytest.warns(RuntimeWarning, match="could not check"):
        fit(tmp_path, task, GUARDED)


@pytest.mark.parametrize("part", ["model", "loss_func"])
def test_compiled_code(tmp_path, part):
    def compiled(regime):
        torch.compiler.reset()
        task = Task(regime)
        setattr(task, part, torch.compile(getattr(task, part), backend="aot_eager"))
        return task

    assert fit(tmp_path, compiled("mean"), GUARDED, max_steps=3).recorder.checked_step == 2
    with pytest.raises(WrongObjective, match="legacy"):
        fit(tmp_path, compiled("legacy"), GUARDED, max_steps=3)


def test_a_killed_job_leaves_its_captures_readable(tmp_path):
    done = train_apart(tmp_path, {"run": {"regime": "legacy", "task": {"killed_at": 13}}})
    assert done.returncode == -9
    run = only(audit(tmp_path))
    assert (run.status, {row.step for row in run.comparisons}) == ("affected", {2, 5, 11})
