"""Importing torch or pandas would take longer than a small replay does."""

import subprocess
import sys

import pytest

from helpers.fixtures import FIXTURES, VAL
from helpers.train import train

SCRIPT = """import sys, dcell_audit
result = dcell_audit.audit(sys.argv[1], data=sys.argv[2:])
print(*{run.basis for run in result.runs}, *{"torch", "pandas"} & set(sys.modules))"""


def basis_and_heavy_imports(*paths):
    return subprocess.check_output([sys.executable, "-c", SCRIPT, *paths], text=True).split()


@pytest.mark.parametrize(
    "paths", [(FIXTURES / "dcell/lightning_logs", VAL), (FIXTURES / "group_dro",)]
)
def test_checkpoints_and_batches(paths):
    assert basis_and_heavy_imports(*paths) == ["recomputed"]


def test_captures(tmp_path):
    train(tmp_path, "legacy")
    assert basis_and_heavy_imports(tmp_path) == ["recomputed"]
