"""Data flows one way: files, runs, evidence, verdicts, reports."""

import re

import pytest

from helpers.fixtures import ROOT

SOURCE = ROOT / "src/dcell_audit"


@pytest.mark.parametrize(
    ("package", "allowed"),
    [
        ("core", ""),
        ("files", "core"),
        ("runs", "core files"),
        ("any_model", "core runs"),
        ("dcell", "core files runs any_model losses capture"),
        ("group_dro", "core files runs losses capture"),
        ("engine", "core files runs any_model dcell group_dro"),
        ("reports", "core files any_model dcell group_dro engine"),
    ],
)
def test_a_package_imports_only_those_below_it(package, allowed):
    text = "".join(path.read_text() for path in (SOURCE / package).rglob("*.py"))
    assert set(re.findall(r"from dcell_audit\.(\w+)", text)) <= {package, *allowed.split()}
