"""Tests against torchcell's and PEAL's own code, which `make test-oracles` installs."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torchcell") and find_spec("peal") else ["test_*.py"]
