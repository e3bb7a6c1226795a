from itertools import product

import numpy as np
import pytest
import torch

from calibration.problem import make_problem
from dcell_audit.dcell.replay.checkpoint import Checkpoint
from dcell_audit.dcell.replay.samples import read_sample_table
from dcell_audit.dcell.training_state import noise, signs
from dcell_audit.dcell.training_state.moments import Adam
from dcell_audit.dcell.training_state.outputs import training_outputs

from helpers.network import Network
from helpers.simulated import last_checkpoint, scenario, torch_terms, trained


def test_the_chance_of_the_signs_is_that_of_tossing_them_all():
    scores = np.array([0.2, -0.7, 1.4, 2.1, 30.0, -0.1, 0.0, 3.3])
    votes = np.array([1, 2, 3, 5, 8, 1, 0, 7])
    tosses = np.array(list(product([0, 1], repeat=8))) @ votes
    assert signs.chance(scores) == pytest.approx(np.mean(tosses >= 24))
    assert signs.chance(np.ones(30)) == 2.0**-30


def test_heads_that_share_their_noise_count_once():
    random = np.random.default_rng(0)
    one, other = (noise.Momentum(np.ones(5), random.normal(size=(5, 20_000))) for _ in range(2))
    assert noise.independent_draws([one, other], 1e9) == pytest.approx(10, rel=0.01)
    assert noise.independent_draws([one, one], 1e9) == pytest.approx(5, rel=0.01)


def test_the_pooled_level_of_plain_noise_is_its_variance():
    values = np.random.default_rng(0).normal(0, 3, (4000, 8))
    momenta = [noise.Momentum(row, np.empty(0)) for row in values]
    assert noise.pooled_level(momenta) == pytest.approx(9, rel=0.03)


def test_the_outputs_are_those_of_torch_in_training_mode():
    run = scenario("mean")
    samples, problem = read_sample_table(trained(run) / "val.csv"), make_problem(run)
    found = training_outputs(Checkpoint(last_checkpoint(run)), samples, 32, 1984)
    order = np.random.default_rng(0).permutation(2000)[:1984]
    state = torch.load(last_checkpoint(run), weights_only=False)["state_dict"]
    outputs, heads = torch_terms(state, problem, problem.validation.deleted[order], 32)
    assert (found.root.number, len(found.heads)) == (0, 41)
    for term in (found.root, *found.heads):
        batches = heads[term.number].view(-1, 32)
        assert np.allclose(term.units, outputs[term.number].T[:24], atol=2e-3)
        assert np.allclose(term.head, (batches - batches.mean(1, True)).ravel(), atol=2e-4)


@pytest.mark.parametrize("extras", [(0, 0), (1, 0), (2, 1)])
def test_moments_are_found_by_name_among_other_parameters(tmp_path, extras):
    network = Network(0).requires_grad_()
    before, after = ([torch.ones(1, requires_grad=True) for _ in range(n)] for n in extras)
    parameters = [*before, *network.parameters(), *after]
    optimizer = torch.optim.AdamW(parameters)
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    path = network.save(tmp_path / "last.ckpt")
    content = torch.load(path, weights_only=False)
    torch.save(content | {"optimizer_states": [optimizer.state_dict()]}, path)
    adam = Adam(Checkpoint(path))
    for name, parameter in network.named_parameters():  # after one step, the gradient itself
        gradient = parameter.grad.ravel().numpy()
        assert adam.of(name).first == pytest.approx(gradient, rel=1e-4)
        assert adam.of(name).second == pytest.approx(gradient**2, rel=1e-4)
