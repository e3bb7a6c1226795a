import os

import pytest

from helpers.wandb_server import KEY, Server


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The only server that the client can reach, with a login for it and an empty cache."""
    pytest.importorskip("wandb.proto")
    for name in list(os.environ):
        if name.startswith("WANDB_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Server() as server:
        environment = {
            "WANDB_BASE_URL": server.url,
            "WANDB_API_KEY": KEY,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_CONFIG_DIR": tmp_path / "settings",
            "NETRC": tmp_path / "netrc",
            "HTTP_PROXY": server.url,
            "HTTPS_PROXY": server.url,
            "NO_PROXY": "127.0.0.1",
            "DCELL_AUDIT_CACHE": tmp_path / "cache",
        }
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        yield server
        server.shutdown()
    assert server.unexpected == []  # nothing was written, and no other host was tried
