"""The triage report, in a real browser."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from dcell_audit import audit
from dcell_audit.core.curves import thin

from helpers import logs
from helpers.fixtures import FIXTURES, VAL, run_id
from helpers.results import HOSTILE, result, run


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    page, events = browser.new_page(offline=True), []
    for kind in ("request", "pageerror", "dialog", "console"):
        page.on(kind, lambda event: events.append(event))

    def open_report(found):
        found.write_report(tmp_path / "out")
        page.goto((tmp_path / "out/report.html").as_uri())
        return page

    yield open_report
    page.close()
    assert len(events) == 1  # the page itself: nothing else was fetched, and nothing went wrong


def test_the_answer_comes_first_and_a_run_shows_its_evidence(show):
    page = show(audit(FIXTURES, data=VAL))
    assert page.inner_text("h1") == "8 runs: 3 affected, 5 unaffected."
    legacy = page.locator("details.run", has_text=run_id("legacy"))
    text = legacy.inner_text()
    for words in [
        "What still stands",
        "sum (estimate)",
        "auxiliary share",
        "broadcast",
        "GO:00000",
    ]:
        assert words in text
    assert legacy.locator("circle").count() == 3
    leaked = page.locator("details.run").first.locator("figure", has_text="train_avg_loss_group")
    assert (leaked.locator("path").count(), leaked.locator("circle").count()) == (4, 20)


def test_a_thousand_runs_can_be_searched_and_opened(show, tmp_path):
    rows = logs.history(3000, started=logs.BEFORE_FIX)
    (one,) = audit(logs.write_export(tmp_path, rows, reduction=None)).runs
    page = show(result(*(replace(one, id=f"run{n:04}") for n in range(1000))))
    assert (tmp_path / "out/report.html").stat().st_size < 16e6
    page.fill("#search", "run0777")
    assert page.locator("#runs tbody tr:visible").count() == 1
    page.click("#runs a:visible")
    page.locator("#run-778 svg").first.wait_for()
    page.select_option("#status", "affected")
    assert page.locator("svg:visible").count() == 3


def test_one_spike_among_100_000_steps_is_drawn(show, tmp_path):
    values = 1 + np.random.default_rng(0).random(100_000)
    values[61_803], values[70_000] = 9, np.nan
    rows = [{"step": s, "train/loss": v, "train/auxiliary_loss": 0.5} for s, v in enumerate(values)]
    page = show(audit(logs.write_export(tmp_path, rows)))
    corners = (
        page.get_attribute("path.logged", "d").replace("h0", "").replace("M", "L").split("L")[1:]
    )
    x, y = min((tuple(map(float, corner.split())) for corner in corners), key=lambda p: p[1])
    assert (x, y) == (pytest.approx(56 + 0.618 * 446, abs=0.2), 16)
    assert page.locator("line.alarm").count() == 1


def test_users_text_stays_text(show):
    page = show(result(run(HOSTILE, message=HOSTILE, name=HOSTILE), notes=(HOSTILE,)))
    assert page.locator("img").count() == 0
    assert "<img src=x onerror=alert(1)>" in page.inner_text("#runs")


@given(st.lists(st.floats(), min_size=1, max_size=300), st.integers(1, 20))
def test_thinning_keeps_the_extremes_and_a_sign_of_what_is_not_finite(numbers, buckets):
    values = np.array(numbers)
    kept = values[thin(values, buckets)]
    finite = values[np.isfinite(values)]
    assert len(kept) <= 3 * buckets + 2
    assert np.isfinite(kept).all() == np.isfinite(values).all()
    assert not len(finite) or {finite.min(), finite.max()} <= set(kept)
