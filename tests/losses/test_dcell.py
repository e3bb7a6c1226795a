import pytest
import torch

from dcell_audit import DCellLoss

TARGET = torch.tensor([0.0, 2.0])


def arguments(**others):
    root = torch.tensor([1.0, 3.0], requires_grad=True)
    return root, {"linear_outputs": {"r": root, "GO:ROOT": root, **others}, "root_key": "r"}, TARGET


@pytest.mark.parametrize(("reduction", "auxiliary"), [("sum", 12), ("mean", 6)])
def test_values_and_gradients_by_hand(reduction, auxiliary):
    head = torch.tensor([2.0, 6.0], requires_grad=True)
    given = arguments(a=torch.zeros(2), b=head)
    total, parts = DCellLoss(0.5, aux_reduction=reduction)(*given)
    total.backward()
    assert total == 1 + auxiliary / 2
    assert parts == {
        "primary_loss": 1,
        "auxiliary_loss": auxiliary,
        "weighted_auxiliary_loss": auxiliary / 2,
    }
    assert not any(part.requires_grad for part in parts.values())
    assert given[0].grad.tolist() == [1, 1]
    assert head.grad.tolist() == [auxiliary / 12, auxiliary / 6]


def test_another_head_that_is_the_root_tensor_counts():
    root, outputs, target = arguments()
    outputs["linear_outputs"]["twin"] = root
    assert DCellLoss(aux_reduction="sum")(root, outputs, target)[1]["auxiliary_loss"] == 1


@pytest.mark.parametrize("case", ["off", "only the root", "no heads"])
def test_without_counted_heads_the_parts_are_zero(case):
    root, outputs, target = arguments(a=torch.ones(7)) if case == "off" else arguments()
    loss = DCellLoss(use_auxiliary_losses=case != "off", aux_reduction="mean")
    total, parts = loss(root, {} if case == "no heads" else outputs, target)
    assert (total, parts["auxiliary_loss"], parts["weighted_auxiliary_loss"]) == (1, 0, 0)


def test_nothing_is_broadcast_or_guessed():
    loss, (root, outputs, target) = DCellLoss(aux_reduction="sum"), arguments(a=torch.ones(2))
    with pytest.raises(ValueError, match="predictions has shape"):
        loss(root[:, None], outputs, target)
    with pytest.raises(ValueError, match="a has shape"):
        loss(root[:, None], outputs, target[:, None])
    with pytest.raises(ValueError, match="root_key"):
        loss(root, {"linear_outputs": outputs["linear_outputs"]}, target)


def test_the_reduction_must_be_named_and_valid():
    with pytest.raises(TypeError):
        DCellLoss(0.3, True, "sum")
    with pytest.raises(ValueError, match="legacy"):
        DCellLoss(aux_reduction="legacy")
