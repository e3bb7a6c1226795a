"""Read a job's files and merge them into one run, in parts."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from dcell_audit.core.errors import InputError, reading
from dcell_audit.core.rules import Problem
from dcell_audit.runs.formats.logger_folder import HPARAMS
from dcell_audit.runs.gaps import with_gaps
from dcell_audit.runs.history import time_span
from dcell_audit.runs.metrics import EPOCH
from dcell_audit.runs.model import KINDS, OWN_LOGS, Content, Job, Loaded, Part, Run, RunFile
from dcell_audit.runs.overlay import overlaid
from dcell_audit.runs.part_consoles import with_spare_consoles
from dcell_audit.runs.rules import UNCLEAR_DATE, UNREADABLE_FILE
from dcell_audit.runs.vocabulary import Vocabulary

_log = logging.getLogger(__name__)

_FILE_PER_PROCESS = ("wandb", "tensorboard")  # a restart adds a file, not a view


def load_job(job: Job, vocabulary: Vocabulary) -> Run:
    loaded = _without_copies([(file, _load(file)) for file in job.files])
    ranks = [(file, _load(file)) for rank in job.other_ranks for file in rank.files if file.folder]
    views = list(_views(loaded))
    parts = _training([view for view in views if any(c.size for _, c in view)])
    evaluations = [part for index, part in enumerate(parts) if _only_evaluates(parts, index)]
    if len(evaluations) < len(parts):
        parts = [part for part in parts if not any(part is other for other in evaluations)]
    else:
        evaluations = []
    parts = _with_descriptions(parts, loaded)
    parts = _with_borrowed_configs(parts, vocabulary)
    problems = [*job.problems, *(p for _, content in loaded for p in content.problems)]
    problems += [p for _, content in ranks for p in content.problems if p.rule.status]
    parts = with_spare_consoles(parts, job, loaded + ranks, problems)
    if any(part.history.started for _, c in loaded for part in c.parts if part.history.size):
        problems = [problem for problem in problems if problem.rule != UNCLEAR_DATE]

    seconds = [sum(content.seconds or 0 for _, content in view) for view in views]
    read = [path for file, content in loaded + ranks for path in (file.path, *content.files)]
    content = Content(
        names=frozenset[str]().union(*(content.names for _, content in loaded)),
        seconds=max(seconds, default=0) or None,
        files=tuple(dict.fromkeys([*read, *job.consoles, *job.shared_consoles])),
        problems=tuple(problems),
        checkpoints=frozenset[str]().union(*(content.checkpoints for _, content in loaded)),
        crashed=all(content.crashed for _, content in loaded),
    )
    return Run(job, tuple(with_gaps(parts)), tuple(evaluations), content)


def _load(file: RunFile) -> Content:
    try:
        with reading(file.path):
            return file.load()
    except InputError as error:
        _log.info("Could not read %s: %s.", error.path, error.cause, exc_info=error.__cause__)
        return Content(problems=(Problem.of(UNREADABLE_FILE, error),))


def _without_copies(loaded: list[Loaded]) -> list[Loaded]:
    """Of several copies of one log, keep the longest."""
    best: dict[object, Loaded] = {}
    for index, (file, content) in enumerate(loaded):
        key = (file.path.parts[-2:], file.started) if file.kind == "wandb" else index
        if key not in best or content.size > best[key][1].size:
            best[key] = file, content
    return list(best.values())


def _views(loaded: list[Loaded]) -> Iterator[list[Loaded]]:
    """Each account of the whole run, the most believed first."""
    for kind in KINDS:
        own = [item for item in loaded if item[0].kind == kind]
        if kind not in _FILE_PER_PROCESS:
            yield from ([item] for item in sorted(own, key=lambda item: -item[1].size))
        elif own:
            yield sorted(own, key=_when)


def _when(item: Loaded) -> tuple[float, float]:
    file, content = item
    return file.started or 0, time_span([part.history for part in content.parts])[0] or 0


def _training(views: list[list[Loaded]]) -> list[Part]:
    parts: list[Part] = []
    for view in views:
        own = [part for _, content in view for part in _parts_of(content)]
        own = _with_one_owner(own, first_owns=view[0][0].kind == "tensorboard")
        are_exports = views[0][0][0].kind not in OWN_LOGS
        parts = overlaid(parts, own, are_exports=are_exports) if parts else own
    return parts


def _parts_of(content: Content) -> list[Part]:
    """A file whose losses have unknown names still stands for training."""
    parts = [part for part in content.parts if part.history.size or _spans_epochs(part)]
    has_loss = any("loss" in name.lower() for name in content.names)
    return parts or list(content.parts[-1:] if has_loss else ())


def _spans_epochs(part: Part) -> bool:
    epochs = part.history.series.get(EPOCH)
    return epochs is not None and epochs.value[0] != epochs.value[-1]


def _with_one_owner(parts: list[Part], *, first_owns: bool) -> list[Part]:
    """A config file is saved by one part. TensorBoardLogger keeps the first; others overwrite."""
    owners: dict[Path, Part] = {}
    for part in parts:
        for config in part.configs:
            is_kept = first_owns and config.path.name == HPARAMS and config.path in owners
            if config.path.suffix == ".yaml" and not is_kept:
                owners[config.path] = part
    return [
        part
        if all(owners.get(config.path, part) is part for config in part.configs)
        else replace(part, owns_config=False)
        for part in parts
    ]


def _only_evaluates(parts: list[Part], index: int) -> bool:
    """A call of `validate()` or `test()` logs at step 0, or where the fit before it ended."""
    history = parts[index].history
    if history.trains or not history.span or history.span[0] != history.span[1]:
        return False
    before = parts[index - 1].history.span if index else None
    return history.span[0] <= 0 or bool(before and 0 <= history.span[0] - before[1] <= 1)


def _with_descriptions(parts: list[Part], loaded: list[Loaded]) -> list[Part]:
    """Add what files without logged values say. A table's row describes the run's latest part."""
    described = [
        content.parts[-1]
        for file, content in loaded
        if content.parts and not content.size and (file.kind == "row" or not parts)
    ]
    if not described:
        return parts or [Part()]
    parts = list(parts or [Part()])
    started, ended = time_span([part.history for part in described])
    first = parts[0].history
    earliest = min(filter(None, [first.started, started]), default=None)
    parts[0] = replace(parts[0], history=replace(first, started=earliest))
    last = parts[-1]
    commits = (part.commit for part in described if len(parts) == 1)
    parts[-1] = replace(
        last,
        history=replace(last.history, ended=last.history.ended or ended),
        configs=last.configs + tuple(config for part in described for config in part.configs),
        commit=last.commit or next(filter(None, commits), None),
        diffs=last.diffs + tuple(diff for part in described for diff in part.diffs),
    )
    return parts


def _with_borrowed_configs(parts: list[Part], vocabulary: Vocabulary) -> list[Part]:
    """A part without loss settings takes the nearest part's, as W&B does when it resumes a run."""
    has_settings = [any(map(vocabulary.loss_settings, part.configs)) for part in parts]
    lenders = [index for index, has in enumerate(has_settings) if has] or [len(parts) - 1]
    borrowing = []
    for index, part in enumerate(parts):
        if index not in lenders:
            lender = parts[max((i for i in lenders if i < index), default=lenders[0])]
            part = replace(part, configs=part.configs + lender.configs, owns_config=False)
        borrowing.append(part)
    return borrowing
