"""Tell from a table's columns and name what kind of log it is, and whose."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from dcell_audit.files.tables.files import (
    TableFile,
    find_tables,
    is_table,
    read_table,
    table_stem,
    table_suffix,
)
from dcell_audit.files.tables.table import Unopenable
from dcell_audit.runs.formats import chart_table, history_table, joint_table, long_table, runs_table
from dcell_audit.runs.formats.logger_folder import (
    folder_file,
    folder_id,
    is_logger_folder,
    with_folder_config,
)
from dcell_audit.runs.formats.wandb_folder import RUN_FOLDER
from dcell_audit.runs.metrics import AXES, is_result
from dcell_audit.runs.model import Content, RunFile
from dcell_audit.runs.vocabulary import Vocabulary

_HISTORY_NAME = re.compile(r"history_(?:full_|(?!full$))(.+)", re.IGNORECASE)
_RUNS_NAME = re.compile(r"(.+_)?runs|wandb_export.*", re.IGNORECASE)
_NAMELESS = re.compile(r"(wandb-)?history(_full)?|metrics|scalars|\d+", re.IGNORECASE)
# These suffixes mostly mark something other than a table, so a name alone promises nothing.
_SELDOM_TABLES = (".txt", ".json")
_LOSS = re.compile(r"(?<![a-z])loss(es)?$|^loss[/_.]", re.IGNORECASE)
_NO_TRAINING = re.compile(r"val|test|best| ", re.IGNORECASE)  # a table of results, or a sentence


def claims(path: Path) -> bool:
    return is_table(path)


def run_id(path: Path) -> str:
    return folder_id(path) if _is_lightning_csv(path) else str(_single_run(path, Content()).id)


def scan(path: Path, vocabulary: Vocabulary) -> list[RunFile]:
    stem, suffix = table_stem(path), table_suffix(path)
    if suffix == ".json" and long_table.DOWNLOAD.fullmatch(stem):
        return _long_files(path, long_table.read_json_download(path, vocabulary))
    named_as_log = bool(_HISTORY_NAME.fullmatch(stem)) or _is_lightning_csv(path)
    promising = named_as_log or _RUNS_NAME.fullmatch(stem)
    try:
        tables = find_tables(path, partial(_is_header, named_as_log, vocabulary))
    except ValueError as error:
        if promising or isinstance(error, Unopenable):
            raise
        return []
    if not tables and promising and suffix not in _SELDOM_TABLES:
        raise ValueError("has no header with a step, a loss or a run id in its first lines")
    files = []
    for table in tables:
        found = _scan_table(table, vocabulary)
        # Several sheets of histories are several runs, unless a column says whose they are.
        is_single = [file.place is not None for file in found] == [True]
        if is_single and sum(not runs_table.is_header(t.names, vocabulary) for t in tables) > 1:
            found = [replace(found[0], id=table.sheet, place=path / str(table.sheet))]
        files += found
    return files


def _scan_table(file: TableFile, vocabulary: Vocabulary) -> list[RunFile]:
    path, names = file.path, file.names
    if chart_table.is_header(names, vocabulary):
        return chart_table.read(file, vocabulary)
    if long_table.is_header(names, vocabulary):
        return _long_files(path, long_table.read(file, vocabulary))
    id_column = runs_table.column_for("id", names)
    owner = id_column or runs_table.column_for("name", names)
    if owner is None and runs_table.is_header(names, vocabulary):
        raise ValueError("lists runs, but has no column with their ids or names: export that too")
    if owner is None or _is_lightning_csv(path):
        return [_single_run(path, partial(_load, file, vocabulary))]

    table = read_table(file, lambda n: vocabulary.metric(n) or runs_table.is_wanted(n, vocabulary))
    owners = [text for text in table.texts(owner) if text]
    repeats = len(set(owners)) < len(owners) and (
        id_column or not runs_table.column_for("state", names)
    )
    if runs_table.is_header(names, vocabulary) and not (
        repeats and _has_results(names, vocabulary)
    ):
        return runs_table.read(path, table, vocabulary)
    return joint_table.read(path, table, owner, vocabulary)


def _is_header(named_as_log: bool, vocabulary: Vocabulary, names: list[str]) -> bool:
    if len(names) < 2:
        return False
    has_steps = any(vocabulary.metric(name) in AXES for name in names)
    # A training loss under a name that we do not know is still a run's record.
    losses = (n for n in names if _LOSS.search(n) and not vocabulary.is_loss_setting(n))
    if has_steps and (named_as_log or any(not _NO_TRAINING.search(name) for name in losses)):
        return True
    kinds = (chart_table, long_table, runs_table)
    return _has_results(names, vocabulary) or any(k.is_header(names, vocabulary) for k in kinds)


def _has_results(names: list[str], vocabulary: Vocabulary) -> bool:
    return any(map(is_result, vocabulary.metrics(names).values()))


def _is_lightning_csv(path: Path) -> bool:
    return table_stem(path).lower() == "metrics" and is_logger_folder(path.parent)


def _load(file: TableFile, vocabulary: Vocabulary) -> Content:
    table = read_table(file, lambda n: vocabulary.metric(n) or vocabulary.may_hold_loss_setting(n))
    if not table.rows and not _is_lightning_csv(file.path):
        raise ValueError("has a header but no rows")
    rows = history_table.read_rows(table, vocabulary)
    settings = joint_table.setting_texts(table, vocabulary)
    content = joint_table.with_settings(file.path, table, rows, range(table.rows), settings)
    content = replace(content, names=content.names.union(file.names))
    return with_folder_config(file.path, content) if _is_lightning_csv(file.path) else content


def _single_run(path: Path, load: Content | Callable[[], Content]) -> RunFile:
    stem = table_stem(path)
    if _is_lightning_csv(path):
        return folder_file("lightning", path, load)
    if match := RUN_FOLDER.fullmatch(path.parent.parent.name):
        return RunFile("history", path, load, id=match[1])
    if match := _HISTORY_NAME.fullmatch(stem):
        return RunFile("history", path, load, id=match[1], place=path.parent / match[1])
    if _NAMELESS.fullmatch(stem):
        return RunFile("history", path, load, id=path.parent.name, place=path.parent)
    return RunFile("history", path, load, id=stem, place=path.parent / stem)


def _long_files(path: Path, contents: dict[str | None, Content]) -> list[RunFile]:
    return [
        RunFile("history", path, content, id=run, place=path.parent / run)
        if run
        else long_table.download_file(path, content) or _single_run(path, content)
        for run, content in contents.items()
    ]
