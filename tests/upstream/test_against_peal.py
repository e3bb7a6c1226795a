import numpy as np
import pytest
import torch
import upstream

from dcell_audit import GroupDroLossComputer

from helpers.leak import LeakingLossComputer

Peal = upstream.peal_group_dro().GroupDroLossComputer


class PluggedPeal(Peal):
    def compute_robust_loss(self, group_loss):
        _, weights = super().compute_robust_loss(group_loss.detach().clone())
        return group_loss @ weights, weights


@pytest.mark.parametrize(
    "kinds", [(Peal, LeakingLossComputer), (PluggedPeal, GroupDroLossComputer)]
)
@pytest.mark.parametrize("btl", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("adj", [None, [2, 1, 3, 2], [2, 0, 2, 2]])
def test_long_random_sequences(kinds, btl, normalize, adj):
    torch.manual_seed(0)
    settings = {"normalize_loss": normalize, "btl": btl, "min_var_weight": 0.1 * normalize}
    settings["adj"] = adj and np.array(adj, float)
    counts, model = torch.tensor([300, 20, 80, 100]), torch.nn.Linear(2, 2)
    theirs, ours = computers = [kind(counts, 0.2, 0.3, **settings) for kind in kinds]
    for step in range(700):
        size = int(torch.randint(1, 12, ()))  # small enough to leave groups empty
        logits, y = torch.randn(size, 2, requires_grad=True), torch.randint(2, (size,))
        group = torch.multinomial(counts.float(), size, replacement=True)
        losses = [computer.loss(logits, y, group) for computer in computers]
        torch.testing.assert_close(*losses, rtol=1e-5, atol=1e-5)
        torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))
        if step in (0, 40, 699):
            expected = theirs.get_stats(model, 0.1)
            assert list(ours.get_stats(model, 0.1)) == list(expected)
            assert ours.get_stats(model, 0.1) == pytest.approx(expected, rel=2e-5, abs=1e-6)
            for name, value in vars(theirs).items():
                if isinstance(value, torch.Tensor):
                    own = getattr(ours, name)
                    torch.testing.assert_close(own, value, rtol=2e-5, atol=1e-6, check_dtype=False)
            theirs.reset_stats(), ours.reset_stats()


def test_every_public_name_is_there():
    theirs, ours = (kind(torch.ones(4), 0.2) for kind in (Peal, GroupDroLossComputer))
    assert {name for name in dir(theirs) if not name.startswith("_")} <= set(dir(ours))
