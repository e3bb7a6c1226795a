"""Tables with a row per run, such as W&B's runs-table export."""

import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dcell_audit.core.errors import InputError
from dcell_audit.core.rules import Problem
from dcell_audit.files.tables.cells import parse_numbers
from dcell_audit.files.tables.dates import read_dates
from dcell_audit.files.tables.table import Table
from dcell_audit.runs.config import Config, find_column, key_name
from dcell_audit.runs.history import History
from dcell_audit.runs.metrics import is_result
from dcell_audit.runs.model import Content, Part, RunFile
from dcell_audit.runs.rules import UNCLEAR_DATE, UNREADABLE_FILE
from dcell_audit.runs.trainer import Trainer
from dcell_audit.runs.vocabulary import Vocabulary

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
    "updated": ("end_time", "heartbeat_at", "heartbeatat", "updated_at", "updated"),
    "seconds": ("runtime_s", "runtime"),
    "commit": ("commit", "git_commit", "git.commit", "commit_hash"),
    "forked_from": ("forked_from", "fork_from", "branch_point"),
}
_PROGRESS = re.compile(r"(last_)?epoch|summary_\w+|trainer\.global_step")
_NO_RUN = re.compile(r"(grand )?total|`*", re.IGNORECASE)  # a blank, a sum, or a pasted fence
_ID_TURNED_NUMBER = re.compile(r"\d([.,]\d+)?e\+\d+|inf|#num!", re.IGNORECASE)
_ENDED_BADLY = ("failed", "crashed", "killed")


def column_for(role: str, names: Iterable[str]) -> str | None:
    return find_column(names, _ROLES[role])


def is_header(names: list[str], vocabulary: Vocabulary) -> bool:
    def has(*roles: str) -> bool:
        return all(column_for(role, names) for role in roles)

    if not (has("id") or has("name")):
        return has("state", "created") and any(map(vocabulary.may_hold_loss_setting, names))
    is_export = has("state", "created") or has("id", "commit")
    return is_export or any(map(vocabulary.may_hold_loss_setting, names))


def is_wanted(name: str, vocabulary: Vocabulary) -> bool:
    known = any(key_name(name) in keys for keys in _ROLES.values())
    return known or vocabulary.may_hold_setting(name) or _shows_progress(name, vocabulary)


def read(path: Path, table: Table, vocabulary: Vocabulary) -> list[RunFile]:
    texts = {name: table.texts(name) for name in table.columns}
    roles = {role: texts.get(column_for(role, texts) or "") for role in _ROLES}
    settings = list(filter(vocabulary.may_hold_setting, texts))
    progress = [name for name in texts if _shows_progress(name, vocabulary)]
    # A blank score alone does not show that a run logged no loss.
    blank_shows = False if any("epoch" in key_name(name) for name in progress) else None
    created = [text for text in roles["created"] or () if text]
    dates = dict(zip(created, read_dates(created), strict=True))
    files = []
    for index in range(table.rows):
        facts = {role: text for role, column in roles.items() if column and (text := column[index])}
        label = facts.get("id") or facts.get("name")
        if not label and facts.keys() & {"state", "created"}:
            raise ValueError(f"the run in data row {index + 1} has neither an id nor a name")
        if _NO_RUN.fullmatch(label or ""):
            continue
        row = {name: texts[name][index] for name in settings}
        config = Config.of(row, path, whole=False, project=facts.get("project"))
        logged = frozenset(name for name in progress if texts[name][index])
        content = _content(config, facts, logged, dates.get(facts.get("created", "")))
        file = _labelled(path, content, facts, bool(logged) or blank_shows)
        files.append(_with_settings(file, config, vocabulary))
    return files


def _content(
    config: Config, facts: dict[str, str], logged: frozenset[str], created: set[float] | None
) -> Content:
    # W&B's creation time can trail the first step by weeks, so it only bounds the start.
    times = [max(found) for found in [created, *read_dates([facts.get("timestamp", "")])] if found]
    seconds = _seconds(facts.get("seconds"))
    updated = [max(found) for found in read_dates([facts.get("updated", "")]) if found]
    # A job that was down for a while ended later than its runtime says.
    ended = max(*times, *updated, min(times) + (seconds or 0)) if times else None
    is_open = facts.get("state", "").lower() in ("running", "pending", "preempting", "preempted")
    ended = None if is_open or not (updated or seconds is not None or len(times) > 1) else ended
    history = History(started=min(times, default=None), ended=ended)
    return Content(
        (Part(history, (config,), commit=facts.get("commit")),),
        logged,
        seconds,
        problems=_date_problems(config.path, facts, created),
        crashed=facts.get("state", "").lower() in _ENDED_BADLY,
    )


def _labelled(
    path: Path, content: Content, facts: dict[str, str], logs_loss: bool | None
) -> RunFile:
    rank = int(digits[0]) if (digits := re.match(r"\d+", facts.get("rank", ""))) else None
    return RunFile(
        "row",
        path,
        content,
        id=facts.get("id"),
        name=facts.get("name"),
        group=facts.get("group"),
        slurm_job=facts.get("slurm_job", "").removesuffix(".0") or None,
        forked_from=facts.get("forked_from", "").partition("?")[0] or None,
        logs_loss=logs_loss if rank is None else logs_loss is not False and rank == 0,
        started=content.parts[0].history.started,
    )


def _with_settings(file: RunFile, config: Config, vocabulary: Vocabulary) -> RunFile:
    cause = "a spreadsheet turned this run id into a number; import it as text"
    try:
        if not _ID_TURNED_NUMBER.fullmatch(file.id or ""):
            trainer, settings = Trainer.of(config), vocabulary.loss_settings(config)
            if commit := file.load().parts[0].commit:  # other code may be another loss
                settings |= {("commit", commit.lower())}
            return replace(
                file, ranks=trainer.ranks, checkpoint=trainer.checkpoint, loss_settings=settings
            )
    except InputError as error:
        cause = error.cause
    problem = Problem(UNREADABLE_FILE, file.path, f"row of {file.id or file.name}: {cause}")
    return replace(file, content=Content(problems=(problem,)), logs_loss=True)


def _shows_progress(name: str, vocabulary: Vocabulary) -> bool:
    metric = vocabulary.metric(name)
    return bool(_PROGRESS.fullmatch(key_name(name)) or (metric and is_result(metric)))


def _date_problems(
    path: Path, facts: dict[str, str], created: set[float] | None
) -> tuple[Problem, ...]:
    if created is None or len(created) == 1:
        return ()
    why = "may be day/month or month/day; the later was taken" if created else "is not a date"
    return (Problem(UNCLEAR_DATE, path, f"{facts['created']!r} {why}"),)


def _seconds(text: str | None) -> float | None:
    """Plain seconds, or a span such as "3h 5m"."""
    spans = re.findall(r"([\d.,]+) ?([dhms])\b", text or "") or [(text or "", "s")]
    try:
        counts = parse_numbers([count for count, _ in spans], whole=False, comma_is_decimal=False)
    except ValueError:
        return None  # no verdict rests on it, and the report then shows no GPU-hours
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    return sum(count * units[unit] for count, (_, unit) in zip(counts, spans, strict=True))
