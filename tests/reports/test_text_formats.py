import json
import re
import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from dcell_audit import Status, UsageError, audit, load_report
from dcell_audit.core.results import InputFile
from dcell_audit.reports import render

from helpers.fixtures import FIXTURES, VAL
from helpers.results import HOSTILE, SCORES, fine, proven, replay, result, run

SKIPPED = {"status": Status.SKIPPED, "message": "It never trained.", "loss": None, "regimes": ()}
SMALL = result(
    proven(gpu_hours=12.0, slurm_job="77", scores=SCORES, inputs=(InputFile("run.wandb", "c0f"),)),
    fine(),
    *(run(name, **SKIPPED) for name in ("s1", "s2")),
)
_FACTS = dict.fromkeys(["name", "slurm_job", "commit", "origin", "samples"], HOSTILE)
NASTY = result(
    run(HOSTILE, message=HOSTILE, ranks=(HOSTILE,), inputs=(InputFile(HOSTILE, "0"),), **_FACTS),
    proven(replay(), run_id=f"{HOSTILE}2", scores=SCORES, accepted=HOSTILE),
    run(f"{HOSTILE}3", **SKIPPED | {"message": HOSTILE}),
    notes=(HOSTILE,),
)


def test_text():
    story, background = render(SMALL, "text").split("BACKGROUND\n")
    assert story.splitlines() == [
        "4 runs: 1 affected, 1 unaffected, 2 skipped.",
        "  Retrain (1 run, 12 GPU-hours): ab12cd34",
        "  Fine (1 run): ok",
        "",
        "RETRAIN: Training optimised a faulty loss.",
        "",
        "  1 run: affected; objective: legacy; shown by checkpoint replay",
        "    ab12cd34  SLURM job 77; 12 GPU-hours",
        "    [legacy-objective] It broadcast.",
        "      Next: Retrain.",
        "",
        "  Which numbers stand",
        "    Run       Epoch  val MSE  val Pearson  val/loss  Why this epoch",
        "    ab12cd34  3      0.004    0.15         0.02      best",
        "              9      0.006    0.05         0.01      last, lowest val/loss",
        *story.splitlines()[15:18],  # which epoch to cite
        "",
        "FINE: The evidence rules the fault out.",
        "",
        "  1 run: unaffected; objective: sum; shown by the logs",
        "    ok",
        "    [valid-objective] It optimised the sum loss.",
        "",
        "SKIPPED: Runs of other models, and runs that never trained.",
        "  2 runs: Each never trained.",
        "",
    ]
    explained = re.findall(r"^  ([a-z-]+)  +[A-Z]", background, re.MULTILINE)
    assert explained == ["sum", "mean", "legacy", "affected", "unaffected", "skipped"]
    assert (
        background.splitlines()[-1] == "Exit status 1: the audit fails because of legacy-objective."
    )


def test_markdown_leads_with_the_answer_and_folds_the_rest():
    text = render(SMALL, "markdown")
    assert text.split("\n\n")[:2] == [
        "## dcell-audit: 4 runs: 1 affected, 1 unaffected, 2 skipped.",
        "- **Retrain** (1 run, 12 GPU-hours): `ab12cd34`\n- **Fine** (1 run): `ok`",
    ]
    assert re.findall("<summary>(.*)</summary>", text) == [
        "2 runs skipped",
        "What the objectives and statuses mean",
        "Evidence on <code>ab12cd34</code>",
        "Inputs",
    ]
    assert "s1" not in re.sub("<details>.*?</details>", "", text, flags=re.DOTALL)
    assert "| `ab12cd34` | 77 | 12 |\n" in text
    assert "| legacy | 1.000001 | 0.00005% | fits |\n" in text
    assert text.endswith("`dcell-audit runs`\n\n<!-- dcell-audit report -->\n")


def test_markdown_drops_whole_rows_to_fit_and_says_so():
    runs = (run(f"run-{n:04}", message=f"{n}é" * 99, gpu_hours=1.0) for n in range(5000))
    text = render(result(*runs, fine()), "markdown")
    rows = re.findall(r"^\| `run-.*", text, re.MULTILINE)
    assert 30_000 < len(text.encode()) < 65_536
    assert all(row.count("|") == 3 for row in rows)
    assert f"*{5000 - len(rows):,} runs left out" in text
    assert text.count("<details>") == text.count("</details>") > 0
    assert "### Fine" in text  # a long section does not crowd out the next


@pytest.mark.parametrize("form", ["text", "json", "markdown", "junit", "html"])
def test_users_text_is_no_control_code_and_no_workflow_command(form):
    text = re.sub("<style>.*?</style>", "", render(NASTY, form).encode().decode(), flags=re.DOTALL)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]|##\[|^\s*::", text, re.MULTILINE)


def test_users_text_stays_text_in_markdown():
    page = MarkdownIt("commonmark").enable("table").render(render(NASTY, "markdown"))
    outside_code = re.sub("<code>.*?</code>", "", page)
    assert not re.search("<img|<a |@all|#1", outside_code)
    assert "<p>|" not in page  # no table was broken


def test_only_the_page_imports_the_plotting_library():
    code = (
        "import sys, dcell_audit, dcell_audit.reports as reports\n"
        "found = dcell_audit.audit(sys.argv[1])\n"
        "for form in ['text', 'json', 'markdown', 'junit', 'html']:\n"
        "    reports.render(found, form)\n"
        "    print('plotly' in sys.modules, end=' ')"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, FIXTURES / "dcell"], text=True)
    assert printed == "False False False False True "


def test_a_json_report_opens_whole(tmp_path):
    original = audit(FIXTURES, data=VAL)
    (path := tmp_path / "report.json").write_text(render(original, "json"))
    assert load_report(path) == original
    path.write_text(json.dumps({"schema_version": 2}))
    with pytest.raises(UsageError, match="schema version 2"):
        load_report(path)


def test_a_pipe_in_an_id_reads_the_same_in_a_list_and_in_a_table():
    text = render(result(run("a|b", gpu_hours=1.0)), "markdown")
    page = MarkdownIt("commonmark").enable("table").render(text)
    assert "<td><code>a|b</code></td>" in page
    assert "\\" not in page
