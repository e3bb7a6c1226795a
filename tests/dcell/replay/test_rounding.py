"""NumPy's float32 stand-ins for the narrow formats, against torch's real ones."""

import numpy as np
import pytest
import torch

from dcell_audit.dcell.replay.rounding import Arithmetic

FORMATS = ["bfloat16", "float16"]


def every_value(name):
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(getattr(torch, name))
    return values[values.isfinite()]


@pytest.mark.parametrize("name", FORMATS)
def test_rounding_at_and_beside_every_tie(name):
    exact = every_value(name).double().unique()
    exact = exact[(exact == 0) | ((exact.abs() > 1e-37) & (exact.abs() < 1e33))]
    ties = ((exact[1:] + exact[:-1]) / 2).float()
    beside = [ties.nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf)]
    others = torch.tensor([65519.99, 65520, -65520, 1e30, 1e-30, torch.nan])
    values = torch.cat([exact.float(), ties, *beside, others])
    expected = values.to(getattr(torch, name)).float().numpy()
    for array in (values.numpy().copy(), values.clone()):
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(Arithmetic(name).round_(array), expected)


@pytest.mark.parametrize("name", FORMATS)
def test_tanh_rounds_as_torchs_does_for_every_input(name):
    values = every_value(name)
    values = values[values.float().abs() > 1e-37]
    rounded = Arithmetic(name).round_(np.tanh(values.float().numpy()))
    np.testing.assert_array_equal(rounded, values.tanh().float().numpy())
