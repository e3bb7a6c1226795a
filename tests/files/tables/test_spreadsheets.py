"""A table that went through a spreadsheet gives its clean twin's result, or names the cause."""

import re

import pytest

from dcell_audit import audit
from dcell_audit.files.tables.cells import parse_numbers

from helpers import logs
from helpers.fixtures import only, outcome, rules

FORMS = {
    "semicolons": lambda t: t.replace(",", ";").replace(".", ","),
    "quoted commas": lambda t: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', t),
    "tabs": lambda t: t.replace(",", "\t"),
    "bom": lambda t: "\ufeff" + t,
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "cr": lambda t: t.replace("\n", "\r"),
    "title": lambda t: 'Runs of "May, by step\n\n' + t,
    "empty rows": lambda t: t.replace("\n", "\n,,\n\n"),
    "short rows": lambda t: re.sub(",+\n", "\n", t),
    "upper case": lambda t: t.upper().replace("014E", "014e"),
    "spaces": lambda t: t.replace(",", " , "),
    "no last newline": str.rstrip,
    "total": lambda t: t + "Total,,0.3,,2655\n" * ("run_id" in t),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("planted", [1, 1.01])
def test_the_same_result_as_the_clean_twin(tmp_path, form, planted):
    rows = logs.history()
    rows[5]["train/loss"] *= planted
    clean = only(audit(logs.write_export(tmp_path, rows, "014e5678")))
    for path in tmp_path.glob("*.csv"):
        path.write_bytes(FORMS[form](path.read_text()).encode())
    run = only(audit(tmp_path))
    assert (run.id, outcome(run)) == ("014e5678", "consistent" if planted == 1 else "mismatch")
    assert (run.findings, run.alpha, run.started) == (clean.findings, 0.3, clean.started)


@pytest.mark.parametrize("style", [".2f", ".3f", ".4f", ".6f", ".2g", ".3g", ".2E", ".7g"])
@pytest.mark.parametrize(("reduction", "heads"), [("mean", 1), ("sum", 2654)])
def test_rounding_is_no_mismatch_and_hides_no_large_one(tmp_path, style, reduction, heads):
    for planted, status in [(1, "consistent"), (1.5, "mismatch")]:
        rows = logs.history(heads=heads)
        rows[0]["train/loss"] *= planted
        rounded = [
            {k: format(v, style) if "loss" in k or "MSE" in k else v for k, v in r.items()}
            for r in rows
        ]
        assert (
            outcome(only(audit(logs.write_export(tmp_path, rounded, reduction=reduction))))
            == status
        )


def test_a_short_value_among_precise_ones_gets_no_slack(tmp_path):
    rows = logs.history()
    rows[0]["train/loss"] = round(rows[0]["train/loss"], 1)
    assert only(audit(logs.write_export(tmp_path, rows))).status == "mismatch"


def dated(tmp_path, *dates):
    shared = {"use_auxiliary_losses": "TRUE", "num_go_terms": "2,655"}
    rows = [{"run_id": f"r{n}", "Created": date, **shared} for n, date in enumerate(dates)]
    return audit(logs.write_csv(tmp_path / "runs.csv", rows))["r0"]


@pytest.mark.parametrize(
    "date",
    [
        "2025-09-17",
        "9/17/2025 1:15 PM",
        "17/09/25",
        "17.09.2025",
        "Sep 17, 2025",
        "45917,5",
        "1758110000",
    ],
)
def test_date_spellings(tmp_path, date):
    run = dated(tmp_path, date)
    assert (run.started, rules(run)) == ("2025-09-17", ["legacy-objective"])


def test_an_ambiguous_date_is_named_unless_its_column_settles_it(tmp_path):
    assert rules(dated(tmp_path, "03/11/2026")) == ["regime-undecided", "unclear-date"]
    assert dated(tmp_path, "03/11/2026", "03/25/2026").started == "2026-03-11"
    assert dated(tmp_path, "03/11/2026", "25/03/2026").started == "2026-11-03"
    assert rules(dated(tmp_path, "last Tuesday")) == ["regime-undecided", "unclear-date"]


def test_ids_that_a_spreadsheet_took_for_numbers(tmp_path):
    logs.write_export(tmp_path, logs.history(), "00123456")
    table = tmp_path / "runs.csv"
    table.write_text(table.read_text().replace("00123456", "123456") + "1.40E+57,True,0.3,mean,9\n")
    result = audit(tmp_path)
    assert outcome(result["00123456"]) == "consistent"
    assert "turned this run id into a number" in result["1.40E+57"].findings[0].message


@pytest.mark.parametrize(
    ("texts", "whole", "expected"),
    [
        (["1.234,5", "2.000"], False, [1234.5, 2000]),
        (["1,234.5", "2,000"], False, [1234.5, 2000]),
        (["1,234", "0,5"], False, [1.234, 0.5]),
        (["1.234", "999"], True, [1234, 999]),
        (["4.000", "12.000"], True, [4, 12]),
        (["\u22121 000", "30%"], False, [-1000, 0.3]),
    ],
)
def test_numbers(texts, whole, expected):
    assert parse_numbers(texts, whole=whole, comma_is_decimal=False) == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'step,train/loss\n1,"1,234"\n', "data row 1: '1,234' may have a decimal comma"),
        (b"step,train/loss\n1,0.5\n2,high\n", "column 'train/loss', data row 2: 'high' is not"),
        (b"step,train/loss\n1,0,5\n", "line 2 has 3 cells"),
        (b"step,train/loss,train/loss\n1,2,3\n", "2 columns are named 'train/loss'"),
        (b"step,train/loss\n", "no rows"),
        ("step,train/loss\n1,2\n".encode("utf-16"), "UTF-8"),
        (b"", "no header"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, data, cause):
    (tmp_path / "history_a.csv").write_bytes(data)
    run = only(audit(tmp_path))
    assert (run.id, outcome(run)) == ("a", "unreadable")
    assert run.findings[0].message.startswith("history_a.csv: ")
    assert cause in run.findings[0].message
