import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from dcell_audit import head_errors

from helpers import literal

REGIMES = ("sum", "mean", "sum-broadcast", "mean-broadcast", "legacy")


def test_values_by_hand():
    errors = head_errors(torch.tensor([[1.0, 3], [0, 0], [2, 6]]), torch.tensor([0.0, 2]), root=0)
    # MSEs 1, 2 and 10. Grids (1 + 1 + 9 + 1) / 4, (0 + 4 + 0 + 4) / 4 and (4 + 0 + 36 + 16) / 4.
    assert [float(errors.auxiliary(r)) for r in REGIMES] == pytest.approx([12, 6, 16, 8, 19 / 3])
    assert float(errors.loss("sum", alpha=0.5)) == 7
    assert list(map(float, errors.gap())) == pytest.approx([-6, 2, 19 / 3 - 8])


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 999))
@example(1, 1, 0)
@example(1, 5, 0)
@example(5, 1, 0)
def test_values_and_gradients_are_the_literal_ones(terms, batch, seed):
    torch.manual_seed(seed)
    heads = torch.randn(terms, batch, dtype=torch.float64, requires_grad=True)
    target, root = torch.randn(batch, dtype=torch.float64), seed % terms
    errors = head_errors(heads, target, root)
    for regime in REGIMES:
        expected = errors.primary + 0.3 * literal.auxiliary(heads, target, root, regime)
        gradients = [
            torch.autograd.grad(loss, heads, retain_graph=True)
            for loss in (errors.loss(regime), expected)
        ]
        torch.testing.assert_close(errors.loss(regime), expected)
        torch.testing.assert_close(*gradients)
    torch.testing.assert_close(
        sum(errors.gap()), errors.auxiliary("legacy") - errors.auxiliary("sum"), rtol=0, atol=1e-13
    )


@pytest.mark.parametrize("regime", REGIMES)
def test_numpy_arrays_give_the_literal_values(regime):
    torch.manual_seed(0)
    heads, target = torch.randn(5, 7), torch.randn(7)
    got = head_errors(heads.numpy(), target.numpy(), root=2).auxiliary(regime)
    assert got == pytest.approx(float(literal.auxiliary(heads, target, 2, regime)), rel=1e-6)


def test_a_large_mean_costs_no_precision():
    torch.manual_seed(0)
    target = 1e5 + torch.randn(300)
    heads = target + torch.randn(4, 300)
    for regime in REGIMES:
        expected = literal.auxiliary(heads.double(), target.double(), 0, regime)
        got = head_errors(heads, target, 0).auxiliary(regime)
        assert float(got) == pytest.approx(float(expected), rel=1e-6)


def test_no_grid_is_built():
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, _types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            sizes.append(torch.as_tensor(result).numel())
            return result

    with Watch():
        head_errors(torch.ones(3, 500), torch.ones(500), 0).gap()
    assert max(sizes) == 3 * 500


@pytest.mark.parametrize(("shape", "root"), [((4, 1), 0), ((3,), 0), ((4,), 2)])
def test_wrong_arguments_are_refused(shape, root):
    with pytest.raises(ValueError, match="heads"):
        head_errors(torch.ones(2, 4), torch.ones(shape), root)
