"""Records of runs that the audit cannot read. Each is reported, so that no run vanishes."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from dcell_audit.core.errors import InputError
from dcell_audit.files.capture_paths import CAPTURE_FOLDER, export_captures
from dcell_audit.files.tables.files import is_table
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
    r"\.(wandb|ckpt)$|\.tfevents\.|(^|/)mlruns/|\.(out|err)$|batches\.parquet$"
    r"|(history|metrics|scalars|runs|wandb_export|-tag-)[^/]*"
    r"\.(csv|tsv|parquet|jsonl?|xlsx)(\.\w+)?$|\.(zip|tar|tgz|tar\.\w+)$",
    re.IGNORECASE,
)
_DATA = (".json", ".jsonl", ".pkl", ".pickle", ".feather", ".arrow", ".h5", ".npz", ".csv", ".tsv")
_LOSS_NAME = re.compile(rb"(?:train|val)\\?/(?:primary_|auxiliary_)?loss")  # JSON may escape "/"
_OUR_REPORT = b'"generator": "dcell-audit"'
_SAMPLED_BYTES = 2**16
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
        for member, start in _members(path):
            if _RECORD_INSIDE.search(member) or _names_losses(start):
                raise ValueError(f"is an archive that holds {member}: unpack it")
    elif _names_losses(_telling_bytes(path)):
        raise ValueError(
            "holds logged losses, but in a format or layout that is not read: "
            "save it as CSV or Parquet, with a row for each step"
        )
    return []


def _telling_bytes(path: Path) -> bytes:
    """Where a history would have its column names. W&B's own summary is none."""
    suffix, is_named = path.suffix.lower(), "history" in path.name.lower()
    is_text = suffix in (".txt", ".log", ".dat", ".html", ".md", ".bak", "")
    if not (is_text or suffix in _DATA) or _wandb_run(path):
        return b""
    with path.open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        if is_text and not is_named:  # a console prints the names of losses too, but further down
            first_line = re.split(rb"[\r\n]", start, maxsplit=1)[0]
            return b"" if b"=" in first_line else first_line
        file.seek(max(path.stat().st_size - _SAMPLED_BYTES, len(start)))
        return start + file.read()


def _names_losses(data: bytes) -> bool:
    """One name alone could be a config's `monitor`."""
    return len(set(_LOSS_NAME.findall(data))) > 1 and _OUR_REPORT not in data[:200]


def _wandb_run(path: Path) -> Path | None:
    return next((folder for folder in path.parents if RUN_FOLDER.fullmatch(folder.name)), None)


def refuse_dangling_link(path: Path, *, is_log: bool) -> None:
    """W&B leaves many links that dangle once a run is copied, and none of those is a record."""
    is_own = path.name == "latest-run" or (_wandb_run(path) and path.suffix != ".wandb")
    may_be_run = is_log or not path.suffix or _ARCHIVE.search(path.name)
    if may_be_run and not is_own:
        raise ValueError(
            f"is a link to {os.readlink(path)}, which does not exist: restore that, or mount it"
        )


def is_companion(path: Path) -> bool:
    """Whether a file shows that there was a run, whose log should lie beside it."""
    return path.name == HPARAMS or _wandb_run(path) is not None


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
    if wandb_run := _wandb_run(path):
        return wandb_run
    folder = path.parent
    for parent in path.parents[:3]:
        if "epoch=" in parent.name:
            folder = parent.parent
    while folder.name in ("checkpoints", CAPTURE_FOLDER, "files"):
        folder = folder.parent
    return folder


def _is_data(name: str) -> bool:
    return is_table(Path(name)) or "." not in name


def _members(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each member's name and, for a table, its first bytes."""
    import tarfile
    import zipfile

    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                for name in zipped.namelist():
                    with zipped.open(name) if _is_data(name) else io.BytesIO() as file:
                        yield name, file.read(_SAMPLED_BYTES)
            return
        with tarfile.open(path) as archive:
            for count, member in enumerate(archive):
                inside = (
                    archive.extractfile(member)
                    if member.isfile() and _is_data(member.name)
                    else None
                )
                yield member.name, inside.read(_SAMPLED_BYTES) if inside else b""
                if count > _MOST_MEMBERS or member.offset_data + member.size > _MOST_TAR_BYTES:
                    raise ValueError(
                        "is an archive too large to look through: unpack it, if it holds runs"
                    )
    except (zipfile.BadZipFile, tarfile.TarError, EOFError):
        raise ValueError("is an archive that is cut off or damaged: copy it again") from None
