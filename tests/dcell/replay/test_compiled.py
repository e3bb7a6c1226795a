import zipfile

import torch

from dcell_audit import audit

from helpers import logs
from helpers.fixtures import only
from helpers.network import Network, write_run, write_samples


class Reader(torch.nn.Module):
    """Keeps the hierarchy's tensors and reads them in `forward`, as torchcell's model does."""

    def __init__(self, network):
        super().__init__()
        self.subsystems, self.linear_heads = network.subsystems, network.linear_heads
        self.strata = network.stratum_to_terms

    def forward(self, x):
        return x + sum(terms.sum() for terms in self.strata.values())


def test_a_model_that_went_through_torch_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "cache"))
    network = Network(0)
    compiled = torch.compile(Reader(network), backend="eager")  # this backend needs no C++ compiler
    compiled(torch.zeros(1))
    monkeypatch.setattr(network, "state_dict", compiled.state_dict)
    samples = network.samples(40)
    write_run(tmp_path / "run", network, samples, "legacy", logs.config("mean"))

    with zipfile.ZipFile(next(tmp_path.rglob("last.ckpt"))) as saved:
        pickled = saved.read(saved.namelist()[0])
    assert b"_rebuild_from_type_v2" in pickled
    assert b"model._orig_mod.subsystems" in pickled
    run = only(audit(tmp_path / "run", data=write_samples(tmp_path / "val.csv", *samples)))
    assert (run.status, run.basis) == ("affected", "recomputed")
