"""The audit as one call."""

import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from dcell_audit import __version__
from dcell_audit.core.errors import UsageError
from dcell_audit.core.results import Audit, RunResult
from dcell_audit.dcell.replay.splits import find_splits
from dcell_audit.engine.execution import run_jobs
from dcell_audit.engine.judgement import Options
from dcell_audit.gate.decision import apply_policy
from dcell_audit.gate.policy import Policy, load_policy
from dcell_audit.runs.checkpoints import checkpoints_under, with_checkpoints
from dcell_audit.runs.discovery import discover
from dcell_audit.runs.grouping import group_parts

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def audit(
    paths: Paths,
    *,
    data: Paths = (),
    checkpoints: Paths = (),
    policy: Policy | str | os.PathLike[str] | None = None,
    device: str = "cpu",
    jobs: int | None = None,
    scheduler: str | None = None,
    curves: bool = True,
    progress: Callable[[int, int], object] | None = None,
) -> Audit:
    """Audit the runs at or under `paths`. The arguments are the command's options.

    `curves=False` leaves out what only the HTML report needs. `progress` is called with the
    numbers of finished and of all runs. A wrong call raises `UsageError`; a bad run is a result.
    """
    given = {
        "": _existing(paths),
        "--data": _existing(data),
        "--checkpoints": _existing(checkpoints),
    }
    if not given[""]:
        raise UsageError("no path to audit")
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}")
    if given["--checkpoints"] and not given["--data"]:
        raise UsageError("--checkpoints needs --data, the samples to evaluate them on")
    if device != "cpu" and not scheduler:
        _check_device(device)
    rules = policy or Policy()
    rules = rules if isinstance(rules, Policy) else load_policy(Path(rules))

    # Workers may run in another folder, so all work is done on absolute paths.
    roots, sources, elsewhere = ([Path(os.path.abspath(p)) for p in own] for own in given.values())
    options = Options(tuple(s for path in sources for s in find_splits(path)), device, curves)
    found = discover(roots)
    work = group_parts(found.parts)
    if options.splits:
        work = with_checkpoints(work, found.checkpoints, checkpoints_under(elsewhere))

    relative = not any(path.is_absolute() for path in given[""])
    shown: Callable[[str], str] = os.path.relpath if relative else str
    results: list[RunResult] = []
    report = progress or (lambda _done, _total: None)
    report(0, len(work))
    for result in run_jobs(work, options, jobs, scheduler):
        results.append(_with_paths(result, shown))
        report(len(results), len(work))
    results.sort(key=lambda run: (run.status.rank, run.id))
    notes = tuple(
        f"{shown(str(path))} is no log and was passed over." for path in found.passed_over
    )
    return apply_policy(Audit(tuple(results), __version__, _command(given, device), notes), rules)


def _existing(paths: Paths) -> list[Path]:
    listed = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    for path in listed:
        if not os.path.exists(path):
            raise UsageError(f"{path} does not exist")
    return listed


def _check_device(device: str) -> None:
    import torch

    try:
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except Exception as error:  # torch raises a different class for each kind of device
        raise UsageError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from None


def _command(given: dict[str, list[Path]], device: str) -> str:
    """The command that gives the same runs. It omits what cannot change them, such as --jobs."""
    words = ["dcell-audit"]
    for option, paths in given.items():
        for path in map(str, paths):
            words += filter(None, [option, f"./{path}" if path.startswith("-") else path])
    return shlex.join(words + ["--device", device] * (device != "cpu"))


def _with_paths(run: RunResult, shown: Callable[[str], str]) -> RunResult:
    sources = {source: shown(source) for source in {row.source for row in run.comparisons}}
    return replace(
        run,
        findings=tuple(replace(f, file=f.file and shown(f.file)) for f in run.findings),
        comparisons=tuple(replace(row, source=sources[row.source]) for row in run.comparisons),
        samples=run.samples and shown(run.samples),
        inputs=tuple(replace(file, path=shown(file.path)) for file in run.inputs),
    )
