import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from helpers.fixtures import FIXTURES

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """No policy from this checkout, and no writing into a real CI's summary."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_ACTIONS", raising=False)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


@pytest.fixture
def archive(tmp_path) -> Path:
    """A copy of the DCell fixtures to damage."""
    return shutil.copytree(FIXTURES / "dcell", tmp_path / "archive")


@pytest.fixture
def peal(tmp_path) -> Path:
    return shutil.copytree(FIXTURES / "group_dro", tmp_path / "peal")
