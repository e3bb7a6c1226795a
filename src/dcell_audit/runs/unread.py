"""Records of runs that the audit cannot read. Each is reported, so that no run vanishes."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dcell_audit.core.errors import InputError
from dcell_audit.files.capture_paths import CAPTURE_FOLDER, export_captures
from dcell_audit.files.tables.unpacking import refuse_lfs_pointer
from dcell_audit.runs.formats.logger_folder import HPARAMS, folder_id, is_logger_folder
from dcell_audit.runs.formats.wandb_folder import RUN_FOLDER
from dcell_audit.runs.model import Job, RunFile, unreadable

_EXPORT = "export its metrics as a table with the columns run, tag, step and value"
# The end of a file's path, and why it cannot be read.
_FOREIGN = {
    r"(^|/)(mlflow|mlruns)\.(db|sqlite3?)$": f"is an MLflow store, which is not read: {_EXPORT}",
    r"/\.aim/(VERSION|run_metadata\.sqlite)$": f"is an Aim store, which is not read: {_EXPORT}",
    r"/\.neptune/.*/last_put_version$": f"is a Neptune run, which is not read: {_EXPORT}",
    r"/\.cometml-runs/[^/]+$": f"is a Comet run, which is not read: {_EXPORT}",
    r"(\.wandb|\.ckpt|\.tfevents\.[^/]*)\.(gz|bz2|xz|zst)$": ("is compressed: unpack it"),
    r"\.(out|err|log)\.(bz2|xz|zst)$": "is a compressed console: unpack it, or use gzip",
    r"\.(7z|rar|tar\.zst|sqsh|squashfs)$": (
        "is an archive that cannot be looked into: unpack it, if it holds runs"
    ),
    r"(history|metrics|scalars|[/_]runs|wandb_export)[^/]*"
    r"\.(pkl|pickle|feather|arrow|h5|hdf5|npz|npy|db|sqlite3?|rds|mat|numbers|orc|avro)$": (
        "is in a format that is not read: save it as CSV or Parquet"
    ),
}
_ANY_FOREIGN = re.compile("|".join(_FOREIGN), re.IGNORECASE)
_ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_RECORD_INSIDE = re.compile(
    r"\.(wandb|ckpt)$|\.tfevents\.|(^|/)mlruns/|slurm[^/]*\.(out|err)$|batches\.parquet$"
    r"|(history|metrics|scalars|runs|wandb_export|-tag-)[^/]*"
    r"\.(csv|tsv|parquet|jsonl?|xlsx)(\.\w+)?$|\.(zip|tar|tgz|tar\.\w+)$",
    re.IGNORECASE,
)
# A compressed tar has no index, so listing it means unpacking it.
_MOST_MEMBERS, _MOST_TAR_BYTES = 20_000, 2**28


def refusals(path: Path) -> list[RunFile]:
    """For a file that no format claims: whether it holds a run all the same."""
    text = path.as_posix()
    if path.name == "meta.yaml" and (path.parent / "metrics").is_dir():
        error = InputError(path.parent, f"is an MLflow run, which is not read: {_EXPORT}")
        return [unreadable(path.parent.name, error)]
    if _ANY_FOREIGN.search(text):
        raise ValueError(next(v for k, v in _FOREIGN.items() if re.search(k, text, re.IGNORECASE)))
    if _ARCHIVE.search(text):
        refuse_lfs_pointer(path)
        if member := next(filter(_RECORD_INSIDE.search, _members(path)), None):
            raise ValueError(f"is an archive that holds {member}: unpack it")
    return []


def refuse_dangling_link(path: Path, *, is_log: bool) -> None:
    """W&B leaves many links that dangle once a run is copied, and none of those is a record."""
    in_wandb_run = any(RUN_FOLDER.fullmatch(folder.name) for folder in path.parents)
    is_own = path.name == "latest-run" or (in_wandb_run and path.suffix != ".wandb")
    may_be_run = is_log or not path.suffix or _ARCHIVE.search(path.name)
    if may_be_run and not is_own:
        raise ValueError(
            f"is a link to {os.readlink(path)}, which does not exist: restore that, or mount it"
        )


def is_companion(path: Path) -> bool:
    """Whether a file shows that there was a run, whose log should lie beside it."""
    return path.name in (HPARAMS, "wandb-summary.json", "wandb-metadata.json")


def orphans(jobs: list[Job], companions: Iterable[Path], checkpoints: Iterable[Path]) -> list[Job]:
    """One unreadable run for each folder whose files belong to no log."""
    owned = {folder for job in jobs for own in (job, *job.other_ranks) for folder in own.folders}
    owned |= {export_captures(file.path, job.id) for job in jobs for file in job.files}
    reported = {file.path.parent for job in jobs for file in job.files if file.logs_loss is None}
    lost = {}
    for path in companions:
        if owned.isdisjoint(path.parents) and path.parent not in reported:
            lost[_home(path)] = path, "belongs to a run whose log was not found"
    for path in checkpoints:
        lost[_home(path)] = path, "is a checkpoint of no run whose log was found"
    found = []
    for folder, (path, cause) in lost.items():
        run_id = folder_id(folder / "log") if is_logger_folder(folder) else folder.name
        run_id = RUN_FOLDER.sub(r"\1", run_id)
        error = InputError(path, f"{cause}: add that log to the audit")
        found.append(Job(run_id, (unreadable(run_id, error, folder),)))
    return found


def _home(path: Path) -> Path:
    """The run's folder. A metric with "/" in a checkpoint's name makes folders too."""
    folder = path.parent
    for parent in path.parents[:3]:
        if "epoch=" in parent.name:
            folder = parent.parent
    while folder.name in ("checkpoints", CAPTURE_FOLDER, "files"):
        folder = folder.parent
    return folder


def _members(path: Path) -> Iterator[str]:
    import tarfile
    import zipfile

    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                yield from zipped.namelist()
            return
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                yield member.name
                if count > _MOST_MEMBERS or member.offset_data + member.size > _MOST_TAR_BYTES:
                    raise ValueError(
                        "is an archive too large to look through: unpack it, if it holds runs"
                    )
    except (zipfile.BadZipFile, tarfile.TarError, EOFError):
        raise ValueError("is an archive that is cut off or damaged: copy it again") from None
