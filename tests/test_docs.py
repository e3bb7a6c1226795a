import re
import shlex
import tomllib

import pytest

from dcell_audit.core.rules import rules_in
from dcell_audit.gate import rules as gate_rules
from dcell_audit.gate.policy import RULES
from dcell_audit.gate.policy_file import load_policy

from helpers.fixtures import FIXTURES, ROOT, command

POLICY_RULES = rules_in(gate_rules)


def page(name):
    return (ROOT / name).read_text()


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", page(name), re.DOTALL)


def test_the_readme_shows_real_output():
    prompt, *shown = blocks("README.md", "console")[0].splitlines()
    printed = iter(command(*shlex.split(prompt)[2:], cwd=ROOT).stdout.splitlines())
    assert all(line in printed for line in shown if line != "…")


def test_every_option_and_rule_is_documented():
    options = set(re.findall(r"--[a-z-]+", command("--help").stdout)) - {"--help"}
    assert options == set(re.findall(r"--[a-z][a-z-]+", page("docs/command.md")))
    documented = dict(re.findall(r"^\| `([a-z-]+)` \|(.*?)\|", page("docs/rules.md"), re.MULTILINE))
    assert set(documented) == set(RULES)
    for name, rule in RULES.items():
        assert name in POLICY_RULES or documented[name].strip() == (rule.status or "")


EXAMPLES = [
    code
    for name in ("python-api", "losses", "captures")
    for code in blocks(f"docs/{name}.md", "python")
    if code.startswith(("import", "from")) and "..." not in code
]


@pytest.mark.parametrize("code", EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_examples_run(tmp_path, code):
    (tmp_path / "fixtures").symlink_to(FIXTURES)
    exec(code, {})  # they carry their own assertions


def test_the_example_policy_loads(tmp_path):
    (tmp_path / "pyproject.toml").write_text(text := blocks("docs/gate.md", "toml")[0])
    assert (
        load_policy("pyproject.toml").regime == tomllib.loads(text)["tool"]["dcell-audit"]["regime"]
    )


def test_links_lead_somewhere():
    for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https:)([^)#]+)", path.read_text()):
            assert (path.parent / target).exists()
