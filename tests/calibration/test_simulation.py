import numpy as np
import pytest
import torch

from calibration import kernels
from calibration.problem import make_problem
from calibration.saving import named
from calibration.scenario import REGIMES, Scenario
from calibration.training import Training

from helpers.simulated import torch_terms


def literal_loss(regime, heads, target):
    paired = ((heads - target) ** 2).mean(1)
    grid = ((heads[:, :, None] - target) ** 2).mean((1, 2))
    errors = {"sum": paired[1:], "mean": paired[1:], "legacy": grid}.get(regime, grid[1:])
    return paired[0] + 0.3 * (errors.sum() if regime.startswith("sum") else errors.mean())


@pytest.mark.parametrize("regime", REGIMES)
def test_the_gradients_are_those_of_autograd(regime):
    scenario = Scenario(3, regime, terms=20, genes=90, steps=30, batch_size=16, ranks=2)
    training = Training(scenario, problem := make_problem(scenario))
    list(training.run())
    training.find_gradient(regime, np.arange(32))

    state = {k: v.requires_grad_() for k, v in named(training, training.weights).items()}
    _, heads = torch_terms(state, problem, problem.training.deleted[:32], 16)
    ranks = zip(
        heads.split(16, 1), torch.tensor(problem.training.target[:32]).split(16), strict=True
    )
    torch.stack([literal_loss(regime, *rank) for rank in ranks]).mean().backward()
    for name, gradient in named(training, training.gradient).items():
        if not name.endswith("linear.bias"):  # BatchNorm leaves only rounding there
            expected = state[name].grad
            assert (gradient - expected).norm() <= 2e-3 * expected.norm(), name


def test_the_steps_are_those_of_adam_after_clipping():
    random = np.random.default_rng(0)
    weights, operands, first, second = np.zeros((4, 5), np.float32)
    parameter = torch.zeros(5, requires_grad=True)
    optimizer = torch.optim.Adam([parameter], 1e-2)
    for step, gradient in enumerate(random.normal(size=(20, 5)).astype(np.float32), 1):
        kernels.adam(weights, operands, gradient, first, second, step, 1e-2, 2.0, 16)
        parameter.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_(parameter, 2.0)
        optimizer.step()
    assert weights == pytest.approx(parameter.detach().numpy(), rel=1e-4)
    assert second == pytest.approx(optimizer.state[parameter]["exp_avg_sq"].numpy(), rel=1e-4)
    assert operands.tolist() == torch.tensor(weights).bfloat16().tolist()
