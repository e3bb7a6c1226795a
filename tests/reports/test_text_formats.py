import json
import re
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from dcell_audit import Status, UsageError, audit, load_report
from dcell_audit.core.results import InputFile
from dcell_audit.reports import github, render

from helpers.fixtures import FIXTURES, VAL
from helpers.results import HOSTILE, result, run

SMALL = result(
    run(gpu_hours=12.0, inputs=(InputFile("run.wandb", "c0ffee"),)),
    run("ok", Status.UNAFFECTED, regimes=("sum",)),
)
NASTY = result(
    run(HOSTILE, message=HOSTILE, name=HOSTILE, inputs=(InputFile(HOSTILE, "0"),)), notes=(HOSTILE,)
)
LARGE = result(*(run(f"run-{n:04}", message="é" * 400) for n in range(5000)))


def test_text():
    assert render(SMALL, "text") == (
        "Run       Status      Basis  Regimes  Alpha  GPU-hours\n"
        "ab12cd34  affected    logs   legacy   0.3    12\n"
        "ok        unaffected  logs   sum      0.3\n"
        "\n"
        "affected: ab12cd34\n"
        "  [legacy-objective] It broadcast.\n"
        "  Next: Retrain.\n"
        "\n"
        "2 runs: 1 affected, 1 unaffected.\n"
        "Affected, as inferred from logs: ab12cd34.\n"
        "Affected runs took 12 GPU-hours.\n"
    )


def test_markdown():
    assert render(SMALL, "markdown").split("\n\n") == [
        "## dcell-audit: 2 runs: 1 affected, 1 unaffected.",
        "Affected, as inferred from logs: ab12cd34. Affected runs took 12 GPU-hours.",
        "Logged MSE and Pearson are true for the model that was trained.",
        "| Run | Status | Basis | Regimes | Alpha | GPU-hours |\n"
        "| --- | --- | --- | --- | --- | --- |\n"
        "| `ab12cd34` | affected | logs | legacy | 0.3 | 12 |\n"
        "| `ok` | unaffected | logs | sum | 0.3 |  |",
        "<details><summary><code>ab12cd34</code>: affected</summary>",
        "- **legacy-objective**: It broadcast. Next: Retrain.",
        "</details>",
        "Reproduce with dcell-audit 1.0: `dcell-audit runs`",
        "<details><summary>Inputs</summary>",
        "| File | SHA-256 |\n| --- | --- |\n| `run.wandb` | `c0ffee` |",
        "</details>",
        "<!-- dcell-audit report -->\n",
    ]


def test_markdown_drops_whole_rows_to_fit_and_says_so():
    text = render(LARGE, "markdown")
    rows = re.findall(r"^\| `run-.*", text, re.MULTILINE)
    assert 50_000 < len(text.encode()) < 65_536
    assert all(row.count("|") == 7 for row in rows)
    assert f"*{5000 - len(rows):,} runs left out" in text
    assert text.count("<details>") == text.count("</details>") > 0


@pytest.mark.parametrize("form", ["text", "json", "markdown", "junit", "html"])
def test_users_text_is_no_control_code_and_no_workflow_command(form):
    text = render(NASTY, form).encode().decode()
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|##\[|^\s*::", text, re.MULTILINE)


def test_users_text_stays_text_in_markdown():
    page = MarkdownIt("commonmark").enable("table").render(render(NASTY, "markdown"))
    outside_code = re.sub("<code>.*?</code>", "", page)
    assert not re.search("<img|<a |@all|#1", outside_code)
    assert page.count("<td>") == 6 + 2


def test_junit_has_one_uniquely_named_case_per_run():
    statuses = [Status.AFFECTED, Status.UNREADABLE, Status.SKIPPED, Status.UNAFFECTED]
    runs = map(run, ["a\n", "a\\n", HOSTILE, "d"], statuses)
    suite = ElementTree.fromstring(render(result(*runs), "junit"))[0]
    assert [case[0].tag for case in suite] == ["failure", "error", "skipped", "system-out"]
    assert len({case.get("name") for case in suite}) == 4
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == list("4111")
    assert ElementTree.fromstring(render(result(), "junit"))[0].get("errors") == "1"


def test_github_output_stays_within_its_limits(tmp_path, monkeypatch, capsys):
    (summary := tmp_path / "summary.md").write_text("x" * 900_000)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    github.publish(LARGE)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 10
    assert lines[0].startswith("::error title=run-0000%3A legacy-objective::é")
    assert "4,991 more" in lines[-1]
    assert 1_000_000 < summary.stat().st_size <= 2**20
    for line in github.annotations(NASTY):
        assert re.fullmatch(r"::\w+ title=[^:,\n]+::.*", line)


def test_a_json_report_opens_whole(tmp_path):
    original = audit(FIXTURES, data=VAL)
    (path := tmp_path / "report.json").write_text(render(original, "json"))
    assert load_report(path) == original
    path.write_text(json.dumps({"schema_version": 2}))
    with pytest.raises(UsageError, match="schema version 2"):
        load_report(path)
