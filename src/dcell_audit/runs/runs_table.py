"""Tables with a row per run, such as W&B's runs-table export."""

import re
from pathlib import Path

from dcell_audit.files.tables.cells import parse_numbers
from dcell_audit.files.tables.dates import read_dates
from dcell_audit.files.tables.table import Table
from dcell_audit.runs.history import History
from dcell_audit.runs.metrics import canonical, is_result
from dcell_audit.runs.model import Content, Part, Problem
from dcell_audit.runs.settings import is_setting, key_name, read_settings

_ROLES = {
    "id": ("run_id", "runid", "id", "run"),
    "name": ("name", "run_name", "display_name"),
    "group": ("group", "run_group"),
    "project": ("project",),
    "slurm_job": ("slurm_job", "slurm_job_id"),
    "rank": ("ddp_rank",),
    "state": ("state",),
    "created": ("created_at", "created", "createdat"),
    "timestamp": ("_timestamp",),
    "seconds": ("runtime_s", "runtime"),
}
_PROGRESS = re.compile(r"(last_)?epoch|summary_\w+|trainer/global_step")
_LOSS_SETTING = re.compile(r"(.+\.)?(use_auxiliary_losses|aux_reduction|aux_alpha|dcell_loss\..+)")
_NO_RUN = re.compile(r"(grand )?total|`*", re.IGNORECASE)  # a blank, a sum, or a pasted fence
_ID_TURNED_NUMBER = re.compile(r"\d([.,]\d+)?e\+\d+|inf|#num!", re.IGNORECASE)


def column_for(role: str, names: list[str]) -> str | None:
    by_key = {key_name(name): name for name in names}
    return next((by_key[key] for key in _ROLES[role] if key in by_key), None)


def describes_runs(names: list[str]) -> bool:
    if not (column_for("id", names) or column_for("name", names)):
        return False
    is_wandb_export = column_for("state", names) and column_for("created", names)
    return bool(is_wandb_export) or any(_LOSS_SETTING.fullmatch(key_name(n)) for n in names)


def is_wanted(name: str) -> bool:
    known = any(key_name(name) in keys for keys in _ROLES.values())
    return known or is_setting(name) or _shows_progress(name)


def row_parts(path: Path, table: Table) -> list[Part]:
    names = list(table.columns)
    texts = {name: table.texts(name) for name in names}
    roles = {role: texts.get(column_for(role, names) or "") for role in _ROLES}
    created = [text for text in roles["created"] or () if text]
    dates = dict(zip(created, read_dates(created), strict=True))
    parts = []
    for index in range(table.rows):
        facts = {role: text for role, column in roles.items() if column and (text := column[index])}
        if not _NO_RUN.fullmatch(facts.get("id") or facts.get("name") or ""):
            row = {name: column[index] for name, column in texts.items()}
            parts.append(_row_part(path, row, facts, dates.get(facts.get("created", ""))))
    return parts


def _row_part(
    path: Path, row: dict[str, str | None], facts: dict[str, str], created: set[float] | None
) -> Part:
    problems = _date_problems(path, facts, created)
    progress = {name: text for name, text in row.items() if _shows_progress(name)}
    logged = frozenset(filter(None, (canonical(n) for n, text in progress.items() if text)))
    # W&B's creation time can trail the first step by weeks, so it only bounds the start.
    times = [max(found) for found in [created, *read_dates([facts.get("timestamp", "")])] if found]
    try:
        if _ID_TURNED_NUMBER.fullmatch(facts.get("id", "")):
            raise ValueError("a spreadsheet turned this run id into a number; import it as text")
        settings = read_settings(row, facts.get("project"), whole=False)
        history = History(started=min(times, default=None), seconds=_seconds(facts.get("seconds")))
        content = Content(history, settings, summary_metrics=logged, problems=problems)
    except ValueError as error:
        cause = f"row of {facts.get('id') or facts['name']}: {error}"
        content = Content(problems=(Problem("unreadable-file", path, cause),))

    trained = any(text is not None for text in progress.values()) if progress else None
    if trained is False and not any("epoch" in key_name(name) for name in progress):
        trained = None  # a blank score alone does not show that a run never trained
    if "rank" in facts:
        trained = (trained is not False) and bool(re.fullmatch(r"0([.,]0*)?", facts["rank"]))
    return Part(
        "row",
        path,
        content,
        id=facts.get("id"),
        name=facts.get("name"),
        group=facts.get("group"),
        slurm_job=facts.get("slurm_job", "").removesuffix(".0") or None,
        ranks=content.settings.ranks,
        checkpoint=content.settings.checkpoint,
        trained=trained,
        started=content.history.started,
    )


def _shows_progress(name: str) -> bool:
    metric = canonical(name)
    return bool(_PROGRESS.fullmatch(key_name(name)) or (metric and is_result(metric)))


def _date_problems(
    path: Path, facts: dict[str, str], created: set[float] | None
) -> tuple[Problem, ...]:
    if created is None or len(created) == 1:
        return ()
    why = "may be day/month or month/day; the later was taken" if created else "is not a date"
    return (Problem("unclear-date", path, f"{facts['created']!r} {why}"),)


def _seconds(text: str | None) -> float | None:
    """Plain seconds, or a span such as "3h 5m"."""
    spans = re.findall(r"([\d.,]+) ?([dhms])\b", text or "") or [(text or "", "s")]
    try:
        counts = parse_numbers([count for count, _ in spans], whole=False, comma_is_decimal=False)
    except ValueError:
        return None  # no verdict rests on it, and the report then shows no GPU-hours
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    return sum(count * units[unit] for count, (_, unit) in zip(counts, spans, strict=True))
