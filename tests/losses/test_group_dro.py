import io
import math

import pytest
import torch

from dcell_audit import GroupDroLossComputer

from helpers.leak import LeakingLossComputer

COUNTS = [100, 25, 25, 50]
LOSSES = torch.tensor([1.0, 4.0, 3.0, 2.0])


def batch(seed, size=16):
    torch.manual_seed(seed)
    return (
        torch.randn(size, 2, requires_grad=True),
        torch.randint(2, (size,)),
        torch.randint(4, (size,)),
    )


def test_group_means_and_moving_average():
    computer = GroupDroLossComputer(COUNTS, 0.2, gamma=0.25)
    means, counts = computer.compute_group_avg(torch.tensor([1.0, 3, 8]), torch.tensor([0, 0, 3]))
    assert (means.tolist(), counts.tolist()) == ([2, 0, 0, 8], [2, 0, 0, 1])
    computer.update_exp_avg_loss(means, counts)
    computer.update_exp_avg_loss(torch.tensor([6.0, 5, 0, 0]), torch.tensor([1.0, 1, 0, 0]))
    assert computer.exp_avg_loss.tolist() == [3, 5, 0, 8]


@pytest.mark.parametrize(
    ("settings", "scores"),
    [
        ({}, [1, 4, 3, 2]),
        ({"adj": [10, 5, 10, 50**0.5]}, [2, 5, 5, 3]),
        ({"adj": [10, 0, 10, 10]}, [1, 4, 3, 2]),
        ({"normalize_loss": True}, [0.1, 0.4, 0.3, 0.2]),
    ],
)
def test_exponentiated_weights(settings, scores):
    losses = LOSSES.clone()
    computer = GroupDroLossComputer(COUNTS, 0.2, step_size=0.5, **settings)
    loss, weights = computer.compute_robust_loss(losses)
    grown = torch.tensor([math.exp(0.5 * score) for score in scores])
    torch.testing.assert_close(weights, grown / grown.sum())
    torch.testing.assert_close(loss, LOSSES @ grown / grown.sum())
    assert torch.equal(losses, LOSSES)


@pytest.mark.parametrize(
    ("alpha", "mixed", "expected"),
    [
        (0.2, 0, [0, 0.625, 0.375, 0]),
        (0.1, 0, [0, 1, 0, 0]),
        (1, 0, [0.5, 0.125, 0.125, 0.25]),
        (0.1, 0.5, [0.25, 0.5625, 0.0625, 0.125]),
    ],
)
def test_greedy_weights(alpha, mixed, expected):
    computer = GroupDroLossComputer(COUNTS, alpha, min_var_weight=mixed)
    loss, weights = computer.compute_robust_loss_greedy(LOSSES, LOSSES)
    assert weights.tolist() == pytest.approx(expected)
    assert float(loss) == pytest.approx(float(LOSSES @ torch.tensor(expected).float()))


def test_statistics_by_hand():
    computer = GroupDroLossComputer(COUNTS, 0.2)
    counts, weights = torch.tensor([1.0, 1, 0, 2]), torch.tensor([0.5, 0, 0.25, 0.25])
    computer.update_stats(torch.tensor(2.0), LOSSES, torch.tensor([1, 0, 0, 0.5]), counts, weights)
    computer.update_stats(
        torch.tensor(4.0), 5 * LOSSES, torch.zeros(4), torch.tensor([3.0, 0, 0, 0])
    )
    model = torch.nn.Linear(1, 1)
    model.weight.data.fill_(3), model.bias.data.fill_(4)
    stats = computer.get_stats(model, weight_decay=0.2)
    assert computer.avg_group_loss.tolist() == [4, 4, 0, 2]
    assert computer.update_data_counts.tolist() == [4, 0, 0, 2]
    assert computer.update_batch_counts.tolist() == [2, 0, 0, 1]
    names = ["avg_actual_loss", "avg_per_sample_loss", "avg_acc", "avg_group_acc", "reg_loss"]
    assert [stats[name] for name in names] == pytest.approx([3, 24 / 7, 2 / 7, 0.1875, 2.5])
    with pytest.raises(ValueError, match="weight_decay"):
        computer.get_stats(model)


def test_a_reset_keeps_the_weights_and_moving_averages():
    computer = GroupDroLossComputer(COUNTS, 0.2)
    computer.loss(*batch(0))
    kept = computer.adv_probs.tolist(), computer.exp_avg_loss.tolist()
    computer.reset_stats()
    assert (computer.adv_probs.tolist(), computer.exp_avg_loss.tolist()) == kept
    assert not any(v for name, v in computer.get_stats().items() if not name.startswith("exp"))


def test_statistics_hold_no_graph_and_ignore_later_changes_to_the_loss():
    computer = GroupDroLossComputer(COUNTS, 0.2)
    loss = computer.loss(*batch(0))
    value = loss.item()
    loss += 100
    assert computer.avg_actual_loss == pytest.approx(value)
    held = [computer.avg_actual_loss, computer.avg_group_loss, *vars(computer).values()]
    assert not any(t.requires_grad for t in held if isinstance(t, torch.Tensor))


@pytest.mark.parametrize("btl", [False, True])
def test_a_restored_computer_goes_on_alike(btl):
    first, second = (GroupDroLossComputer(COUNTS, 0.2, adj=[1] * 4, btl=btl) for _ in range(2))
    for seed in range(5):
        first.loss(*batch(seed))
    torch.save(first.state_dict(), file := io.BytesIO())
    second.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    assert first.loss(*batch(9)) == second.loss(*batch(9))
    assert first.get_stats() == second.get_stats()
    with pytest.raises(ValueError, match="state_dict"):
        second.load_state_dict({"adj": torch.ones(4)})


def test_the_leak_raises_losses_and_leaves_gradients():
    results = []
    for kind in (GroupDroLossComputer, LeakingLossComputer):
        computer, given = kind(COUNTS, 0.2, adj=[10, 5, 5, 50**0.5]), batch(1, 64)
        loss = computer.loss(*given)
        results.append((loss, computer.avg_group_loss, *torch.autograd.grad(loss, given[0])))
    (loss, averages, gradient), leaked = results
    torch.testing.assert_close(leaked, (loss + 1, averages + 1, gradient))


def test_a_huge_loss_leaves_the_weights_finite():
    _, weights = GroupDroLossComputer(COUNTS, 0.2).compute_robust_loss(LOSSES * 1e6)
    assert weights.tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(
    "wrong",
    [
        {"alpha": 0},
        {"alpha": 1.5},
        {"gamma": 2},
        {"min_var_weight": -1},
        {"step_size": math.nan},
        {"adj": [1, 2]},
        {"group_counts": [0, 0, 0, 0]},
        {"adj": [1, 1, 1, 1], "group_counts": [5, 0, 5, 5]},
    ],
)
def test_bad_settings_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        GroupDroLossComputer(**{"group_counts": COUNTS, "alpha": 0.2, **wrong})


def test_bad_batches_are_named_and_change_nothing():
    computer, (logits, y, group) = GroupDroLossComputer(COUNTS, 0.2), batch(0)
    for stray in (4, -1):
        with pytest.raises(ValueError, match=rf"0 to 3, not \[{stray}\]"):
            computer.loss(logits, y, torch.full_like(group, stray))
    with pytest.raises(ValueError, match=r"\[16, 1\]"):
        computer.loss(logits, y, group[:, None])
    assert not any(computer.get_stats().values())
