"""The audit as one call."""

import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

from dcell_audit import __version__
from dcell_audit.core.errors import UsageError
from dcell_audit.core.results import Results, RunResult
from dcell_audit.dcell.case import Inputs
from dcell_audit.dcell.replay.splits import find_splits
from dcell_audit.engine.audit_job import audit_job, unattributed_consoles
from dcell_audit.engine.execution import run_jobs
from dcell_audit.engine.faults import VOCABULARY
from dcell_audit.engine.lineage import with_lineage
from dcell_audit.engine.listing import listed_runs, parse_since, with_paths
from dcell_audit.engine.options import Options
from dcell_audit.files.git import Revision
from dcell_audit.gate.decision import apply_policy, recency
from dcell_audit.gate.options import policy_words
from dcell_audit.gate.policy import Policy
from dcell_audit.gate.policy_file import load_policy
from dcell_audit.remote.address import Address, is_address
from dcell_audit.remote.paths import RemotePaths
from dcell_audit.runs.jobs import find_jobs

if TYPE_CHECKING:
    import pandas as pd

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


@dataclass(frozen=True)
class Audit(Results):
    """What `audit()` returns. Iterate over it for the runs, worst first, or index it by run id."""

    def to_frame(self) -> "pd.DataFrame":
        """One row per run."""
        import pandas as pd

        plain = ["id", "loss", "status", "basis", "regimes", "alpha", "gate", "gpu_hours"]
        rows = [
            [*(getattr(run, name) for name in plain), tuple(f.rule for f in run.findings)]
            for run in self.runs
        ]
        return pd.DataFrame(rows, columns=[*plain, "rules"]).astype({"status": str})

    def comparisons_frame(self) -> "pd.DataFrame":
        """One row per comparison and regime."""
        from dcell_audit.reports.parquet import comparisons_table

        frame: pd.DataFrame = comparisons_table(self).to_pandas()
        return frame

    def write_report(self, folder: str | Path) -> None:
        """Write the JSON, Markdown and HTML reports and the comparisons into `folder`."""
        from dcell_audit.reports.folder import write_report

        write_report(self, Path(folder))


def load_report(path: str | Path) -> Audit:
    """Read a JSON report, of this release or an earlier one, back into results."""
    from dcell_audit.reports.json_report import read_report

    return read_report(Path(path), Audit)


def audit(
    paths: Paths,
    *,
    data: Paths = (),
    checkpoints: Paths = (),
    policy: Policy | str | os.PathLike[str] | None = None,
    since: date | str | None = None,
    device: str = "cpu",
    jobs: int | None = None,
    scheduler: str | None = None,
    curves: bool = True,
    progress: Callable[[int, int], object] | None = None,
) -> Audit:
    """Audit the runs at or under `paths`. The arguments are the command's options.

    A path may be `wandb://ENTITY/PROJECT` or `wandb://ENTITY/PROJECT/RUN`.

    `curves=False` leaves out what only the HTML report needs. `progress` is called with the
    numbers of finished and of all runs. A wrong call raises `UsageError`; a bad run is a result.

        for run in audit("runs", data="val.csv", policy=Policy(regime="sum")):
            print(run.id, run.status)
    """
    named = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    addresses = [Address.parse(path) for path in named if is_address(path)]
    given = {
        "": _existing(path for path in named if not is_address(path)),
        "--data": _existing(data),
        "--checkpoints": _existing(checkpoints),
    }
    if not named:
        raise UsageError("no path to audit")
    if jobs is not None and jobs < 1:
        raise UsageError(f"jobs must be at least 1, not {jobs}")
    if given["--checkpoints"] and not given["--data"]:
        raise UsageError("--checkpoints needs --data, the samples to evaluate them on")
    if device != "cpu" and not scheduler:
        _check_device(device)
    rules = policy or Policy()
    rules = rules if isinstance(rules, Policy) else load_policy(Path(rules))
    first_day = parse_since(since) if since is not None else None

    # Workers may run in another folder, so all work is done on absolute paths.
    roots, sources, elsewhere = ([Path(os.path.abspath(p)) for p in own] for own in given.values())
    splits = tuple(split for path in sources for split in find_splits(path))
    options = Options(Inputs(splits, device, _fix(rules)), curves, first_day)
    remote = RemotePaths(addresses)
    search = find_jobs(
        roots + remote.folders,
        elsewhere,
        VOCABULARY,
        replays=bool(splits),
        unfetched=remote.failures,
    )
    results: list[RunResult] = []
    report = progress or (lambda _done, _total: None)
    report(0, len(search.jobs))
    for result in run_jobs(search.jobs, options, jobs, scheduler):
        results.append(result)
        report(len(results), len(search.jobs))
    results += (audit_job(job, options) for job in unattributed_consoles(results))

    relative = not any(path.is_absolute() for path in given[""])

    def shown(path: str) -> str:
        return remote.shown(path) or (os.path.relpath(path) if relative else path)

    runs, notes = listed_runs(with_lineage(results, search.origins), first_day)
    notes += [f"{shown(str(path))} is no log and was passed over." for path in search.passed_over]
    settings = ["--since", first_day] if first_day else []
    settings += ["--device", device] * (device != "cpu") + policy_words(rules)
    found = Audit(
        tuple(with_paths(run, shown) for run in runs),
        __version__,
        _command(addresses, given, settings),
        (*notes, *remote.notes),
        recency(runs, rules),
    )
    return apply_policy(found, rules, is_partial=first_day is not None)


def _fix(policy: Policy) -> Revision | None:
    if policy.fixed_in is None:
        return None
    return Revision.find(Path(os.path.abspath(policy.repo or ".")), policy.fixed_in)


def _existing(paths: Paths) -> list[Path]:
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    for path in listed:
        if not os.path.exists(path):
            raise UsageError(f"{os.fspath(path) or 'an empty path'} does not exist")
    return list(map(Path, listed))


def _check_device(device: str) -> None:
    import torch

    try:
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except Exception as error:  # torch raises a different class for each kind of device
        raise UsageError(f"cannot use device {device!r}: {str(error).splitlines()[0]}") from None


def _command(addresses: list[Address], given: dict[str, list[Path]], settings: list[str]) -> str:
    """The command that gives the same result. It omits what cannot change that, such as --jobs."""
    words = ["dcell-audit", *map(str, addresses)]
    for option, paths in given.items():
        for path in map(str, paths):
            words += filter(None, [option, f"./{path}" if path.startswith("-") else path])
    return shlex.join(words + settings)
