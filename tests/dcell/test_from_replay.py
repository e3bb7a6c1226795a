import pytest
import torch

from dcell_audit import audit

from helpers import logs
from helpers.fixtures import FIXTURES, VAL, only, rules, run_id, truth
from helpers.network import Network, write_run, write_samples

MEANS = ("mean", "mean-broadcast", "legacy")


@pytest.fixture(scope="module")
def replayed():
    return audit(FIXTURES / "dcell", data=VAL)


@pytest.mark.parametrize(
    ("name", "from_logs", "status", "basis", "regimes", "error"),
    [
        ("legacy", "affected", "affected", "recomputed", ("legacy",), 1e-5),
        ("says-mean-is-legacy", "inconclusive", "affected", "recomputed", ("legacy",), 1e-5),
        ("sum", "inconclusive", "unaffected", "recomputed", ("sum",), 1e-5),
        ("mean-bf16", "inconclusive", "unaffected", "recomputed", ("mean",), 1e-5),
        ("mean-two-ranks", "inconclusive", "inconclusive", "logs", MEANS, 0.1),
    ],
)
def test_real_runs(replayed, name, from_logs, status, basis, regimes, error):
    run = replayed[run_id(name)]
    assert audit(FIXTURES / "dcell")[run.id].status == from_logs
    assert (run.status, run.basis, run.regimes) == (status, basis, regimes)
    (row,) = (row for row in run.comparisons if row.metric == "val/loss")
    true = truth(name)["val_loss"][str(row.epoch)]
    assert {regime: row.recomputed[regime] for regime in true} == pytest.approx(true, rel=error)
    assert len(run.comparisons) == 4


def test_the_gap_adds_up(replayed):
    gap, true = replayed[run_id("legacy")].gap, truth("legacy")["val_loss"]["2"]
    assert gap.reduction + gap.broadcast + gap.root == gap.total
    assert gap.total == pytest.approx(true["legacy"] - true["sum"], rel=1e-5)
    assert gap.reduction == pytest.approx(true["mean"] - true["sum"], rel=1e-5)
    distortions = [abs(term.broadcast_mse - term.mse) for term in gap.terms]
    assert distortions == sorted(distortions, reverse=True)


@pytest.fixture
def judge(tmp_path):
    def write_and_audit(regime, settings, change=lambda *given: given, **options):
        network = Network(3)
        samples = network.samples(60)
        write_run(tmp_path / "run", network, samples, regime, settings, **options)
        return only(audit("run", data=write_samples(tmp_path / "val.csv", *change(*samples))))

    return write_and_audit


@pytest.mark.parametrize(
    ("regime", "declared", "off_by", "expected"),
    [
        ("legacy", "sum", 1, "legacy-objective"),
        ("legacy", None, 1, "legacy-objective"),
        ("sum-broadcast", "sum", 1, "broadcast-objective"),
        ("mean-broadcast", "mean", 1, "broadcast-objective"),
        ("mean", "legacy", 1, "reduction-mismatch"),
        ("mean", None, 1, "valid-objective"),
        ("mean", "sum", 1, "reduction-mismatch"),
        ("sum", "mean", 1, "reduction-mismatch"),
        ("sum", "sum", 0.5, "unknown-objective"),
    ],
)
def test_an_exact_replay_decides(judge, regime, declared, off_by, expected):
    run = judge(regime, logs.config(declared), off_by=(1, off_by))
    assert (rules(run), run.basis) == ([expected], "recomputed")
    assert run.regimes == (regime,) * (off_by == 1)


@pytest.mark.parametrize(
    ("precision", "trainer"),
    [
        ("tf32", {"precision": "32-true", "accelerator": "gpu"}),
        ("float16", {"precision": "16-mixed", "accelerator": "gpu"}),
        ("bfloat16", {"precision": "16-mixed", "accelerator": "cpu"}),
        ("bfloat16", None),
    ],
)
def test_the_precision_is_found(judge, precision, trainer):
    run = judge("legacy", trainer and logs.config(**trainer), precision=precision)
    assert (run.status, run.basis) == ("affected", "recomputed")
    assert run.evidence[-1].test.tolerance < 1e-4


@pytest.mark.parametrize("devices", [3, "auto"])
@pytest.mark.parametrize(
    ("regime", "declared", "off_by", "expected"),
    [
        ("mean", "mean", 1.04, ["declared-objective", "replay-undecided"]),
        ("mean", "mean", 0.77, ["declared-objective", "replay-undecided"]),
        ("legacy", "mean", 1, ["declared-objective", "replay-undecided"]),
        ("legacy", None, 1.04, ["regime-undecided", "replay-undecided"]),
        ("legacy", "sum", 1.04, ["reduction-mismatch"]),
        ("sum", "sum", 1.04, ["declared-objective", "replay-undecided"]),
        ("sum-broadcast", "sum", 1, ["declared-objective", "replay-undecided"]),
        ("mean", "legacy", 1, ["regime-undecided", "replay-undecided"]),
        ("sum", "sum", 0.5, ["regime-undecided", "replay-unexplained"]),
    ],
)
def test_several_ranks_never_show_a_broadcast(judge, devices, regime, declared, off_by, expected):
    run = judge(regime, logs.config(declared, devices=devices), ranks=3, off_by=(1.03, off_by))
    assert rules(run) == expected
    assert run.basis == "logs" or run.regimes != ("legacy",)


def by_target(deleted, target):
    return [deleted[index] for index in target.argsort()], target.sort().values


@pytest.mark.parametrize(
    ("regime", "declared", "expected"),
    [
        ("mean", "mean", ["valid-objective"]),
        ("legacy", "mean", ["regime-undecided", "samples-reordered"]),
        ("legacy", None, ["regime-undecided", "samples-reordered"]),
    ],
)
def test_another_order_moves_only_legacy(judge, regime, declared, expected):
    assert rules(judge(regime, logs.config(declared), by_target)) == expected


@pytest.mark.parametrize(
    ("change", "rule"),
    [
        (lambda deleted, target: (deleted, target + 0.1 * torch.randn(60)), "samples-differ"),
        (lambda deleted, target: (deleted[:-1], target[:-1]), "samples-differ"),
        (lambda deleted, target: ([["ACT1"], *deleted[1:]], target), "unknown-genes"),
    ],
)
def test_other_samples_give_a_finding_and_no_verdict(judge, change, rule):
    run = judge("mean", logs.config(accelerator="cpu", precision="32-true"), change)
    assert (rules(run), run.basis, run.comparisons) == (["regime-undecided", rule], "logs", ())


def test_a_diverged_validation_fits_no_regime(judge):
    run = judge("mean", logs.config(), off_by=(float("nan"), float("nan")))
    assert (run.status, run.basis) == ("inconclusive", "logs")
    assert "diverged" in rules(run)


def test_checkpoints_of_one_part_that_show_two_objectives(tmp_path):
    network = Network(3)
    samples = network.samples(60)
    write_run(tmp_path / "run", network, samples, "sum", logs.config(None))
    write_run(tmp_path / "later", network, samples, "mean", None, logged_step=19, step=19)
    folder, later = tmp_path / "run/version_0", tmp_path / "later/version_0"
    with (folder / "metrics.csv").open("a") as log:
        print((later / "metrics.csv").read_text().splitlines()[1], file=log)
    (later / "checkpoints/last.ckpt").rename(folder / "checkpoints/later.ckpt")
    run = only(audit("run", data=write_samples(tmp_path / "val.csv", *samples)))
    assert (rules(run), run.regimes) == (["evidence-conflict"], ("sum", "mean"))


@pytest.mark.parametrize(
    ("step", "expected"),
    [(5, ["valid-objective", "checkpoint-unvalidated"]), (90, ["checkpoint-unusable"])],
)
def test_a_checkpoint_past_the_end_of_the_log_shows_unlogged_training(tmp_path, step, expected):
    network, folder = Network(3), tmp_path / "run/version_0"
    samples = network.samples(60)
    write_run(tmp_path / "run", network, samples, "sum", logs.config("sum"))
    header, row = (folder / "metrics.csv").read_text().splitlines()
    lines = [f"{header},train/loss", "0,3,,,,1", "0,7,,,,1", f"{row},", ""]
    (folder / "metrics.csv").write_text("\n".join(lines))
    network.save(folder / "checkpoints/other.ckpt", step=step)
    run = only(audit("run", data=write_samples(tmp_path / "val.csv", *samples)))
    assert rules(run) == expected


@pytest.mark.parametrize("name", ["a.ckpt", "z.ckpt"])
def test_with_several_ranks_other_weights_of_one_step_are_not_the_runs(tmp_path, name):
    network, other = Network(3), Network(3)
    samples = network.samples(60)
    write_run(tmp_path / "run", network, samples, "mean", logs.config(devices=2), ranks=2)
    other.linear_heads[other.root].weight *= 1.2
    other.save(tmp_path / "run/version_0/checkpoints" / name, batches=4)
    run = only(audit("run", data=write_samples(tmp_path / "val.csv", *samples)))
    (found,) = (f for f in run.findings if f.rule == "checkpoint-unusable")
    assert (found.message.startswith(name), found.evidence["count"]) == (True, 1)
