"""JUnit and GitHub's annotations show all that shuts the gate."""

import re
from dataclasses import replace
from xml.etree import ElementTree

from dcell_audit import Finding, Status
from dcell_audit.reports import github, render

from helpers.results import HOSTILE, fine, result, run

STALE = Finding("no-recent-run", "No run is recent.", "Look.", "undecided")
POLICY = Finding("policy-alpha", "It used another alpha.", "Retrain.", "fail")
TRUSTED = [
    run(f"t{n}", Status.INCONCLUSIVE, rule="declared-objective", accepted="Trusted.")
    for n in range(500)
]
BREAKS_POLICY = replace(fine(), findings=(*fine().findings, POLICY), gate="fail")


def suite_of(found):
    return ElementTree.fromstring(render(found, "junit"))[0]


def titles(found):
    return [line.split("::")[1].replace("%3A", ":") for line in github.annotations(found)]


def test_junit_has_one_uniquely_named_case_per_run():
    statuses = [Status.AFFECTED, Status.UNREADABLE, Status.SKIPPED, Status.UNAFFECTED]
    suite = suite_of(result(*map(run, ["a\n", "a\\n", HOSTILE, "d"], statuses)))
    assert [case[0].tag for case in suite] == ["failure", "error", "skipped", "system-out"]
    assert len({case.get("name") for case in suite}) == 4
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == list("4111")


def test_the_policy_and_the_audit_as_a_whole_shut_the_gate_visibly():
    found = result(BREAKS_POLICY, findings=(STALE,))
    assert [(case[0].tag, case[0].get("type")) for case in suite_of(found)] == [
        ("failure", "policy-alpha"),
        ("error", "no-recent-run"),
    ]
    assert titles(found) == ["error title=no-recent-run", "error title=ok: policy-alpha"]
    for form in ("text", "markdown", "html"):
        assert STALE.message in render(found, form)
        assert POLICY.message in render(found, form)


def test_an_audit_of_nothing_is_an_error():
    for found in (result(), result(run(status=Status.SKIPPED))):
        assert (suite_of(found).get("errors"), titles(found)) == ("1", ["error title=dcell-audit"])


def test_trusted_runs_make_one_notice_and_no_failure():
    found = result(*TRUSTED)
    assert titles(found) == ["notice title=500 runs: declared-objective"]
    assert [suite_of(found).get(name) for name in ("failures", "errors")] == ["0", "0"]
    assert len(render(found, "text").splitlines()) < 50


def test_a_common_finding_does_not_hide_a_rare_one():
    found = result(*(run(f"r{n}") for n in range(300)), *TRUSTED, BREAKS_POLICY)
    assert titles(found)[:2] == [
        "error title=300 runs: legacy-objective",
        "error title=ok: policy-alpha",
    ]


def test_past_ten_rules_the_last_annotation_names_the_rest():
    lines = github.annotations(result(*(run(f"r{n}", rule=f"rule-{n}") for n in range(15))))
    assert len(lines) == 10
    assert all(f"rule-{n}" in lines[min(n, 9)] for n in range(15))


def test_the_step_summary_stays_within_its_limit(tmp_path, monkeypatch):
    (summary := tmp_path / "summary.md").write_text("x" * 1_000_000)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    github.publish(result(*(run(f"run-{n:04}", gpu_hours=1.0) for n in range(5000))))
    assert 1_020_000 < summary.stat().st_size <= 2**20


def test_users_text_is_no_workflow_command():
    lines = github.annotations(result(run(HOSTILE, message=HOSTILE), notes=(HOSTILE,)))
    assert [bool(re.fullmatch(r"::\w+ title=[^:,\n]+::.*", line)) for line in lines] == [True] * 2


def test_junit_gives_the_status_of_a_run_that_passes_by_acceptance():
    (case,) = suite_of(result(run(status=Status.AFFECTED, accepted="Known.")))
    assert case[0].text.startswith("affected (accepted)\n")
