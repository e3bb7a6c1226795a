"""Bring an address's runs into the cache, or find them there."""

import logging
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import msgspec

from dcell_audit.core.errors import UsageError
from dcell_audit.remote import cache
from dcell_audit.remote.address import Address
from dcell_audit.remote.cache import Failure, Listing
from dcell_audit.runs.fetched import RECEIPT, Receipt

# The client waits 2 s before its first retry and then twice as long each time. Five retries outlast
# a rate limit of a minute; its own twenty would take a quarter of an hour for each request.
_RETRIES = {"WANDB_X_GRAPHQL_RETRY_MAX": "5", "WANDB_X_FILE_TRANSFER_RETRY_MAX": "5"}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fetched:
    folders: dict[str, Path]  # ordinary W&B run folders, by run id
    failures: list[Failure]
    day: str | None  # when the server gave them


def fetch(address: Address) -> Fetched:
    """What the server holds now or, with WANDB_MODE=offline, what it held at the last fetch.

    A run that cannot be fetched is a failure, even if the cache has an older copy.
    """
    home = cache.project_folder(address)
    is_offline = os.environ.get("WANDB_MODE") == "offline"
    listing = _remembered(address) if is_offline else _downloaded(address)
    if isinstance(listing, Failure):
        return Fetched({}, [listing], None)
    folders = {run: home / name for run, name in listing.folders.items()}
    lost = [run for run, folder in folders.items() if not _is_intact(folder)]
    failures = [Failure(run, "is no longer in the cache: fetch it again") for run in lost]
    kept = {run: folder for run, folder in folders.items() if run not in lost}
    return Fetched(kept, listing.failures + failures, listing.day)


def _is_intact(folder: Path) -> bool:
    receipt = cache.load(folder / RECEIPT, Receipt)
    return receipt is not None and all((folder / name).is_file() for name in receipt.file_stamps)


def _remembered(address: Address) -> Listing | Failure:
    listing = cache.load(cache.listing_file(address), Listing)
    if listing is None:
        return Failure(None, "is not in the cache, and WANDB_MODE is offline: unset it to fetch")
    _log.warning("WANDB_MODE is offline, so %s is read as it was on %s.", address, listing.day)
    return listing


def _downloaded(address: Address) -> Listing | Failure:
    """Run the client in a process of its own.

    It takes its settings from the environment as it is imported, and starts a service that lives as
    long as its process. Neither may touch a caller who is logging a W&B run.
    """
    client = find_spec("wandb")
    if client is None or client.origin is None:  # without an origin, it is a folder of runs
        raise UsageError("wandb:// paths need W&B's client: pip install 'dcell-audit[wandb]'")
    try:
        cache.project_folder(address).mkdir(parents=True, exist_ok=True, mode=0o700)
    except OSError as error:
        raise UsageError(f"cannot make the cache ({error}): set DCELL_AUDIT_CACHE") from None
    # -P keeps the current folder, which may be an audited one, off the import path.
    command = [sys.executable, "-P", "-m", "dcell_audit.remote.download", str(address)]
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        subprocess.Popen(
            command,
            env=_environment(scratch),
            stdin=subprocess.DEVNULL,  # so that it never asks for a key
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # the client's own messages may hold signed links
        ) as process,
    ):
        try:
            return _outcome(process)
        except BaseException:
            process.terminate()
            raise


def _outcome(process: "subprocess.Popen[bytes]") -> Listing | Failure:
    for line in process.stdout or ():
        kind, _, body = line.partition(b" ")
        if kind == b"progress":
            _log.info("Fetching run %s, number %d of %d.", *msgspec.json.decode(body))
        elif kind == b"listing":
            return msgspec.json.decode(body, type=Listing)
        elif kind == b"failure":
            return msgspec.json.decode(body, type=Failure)
    return Failure(None, f"could not be fetched: W&B's client ended with status {process.wait()}")


def _environment(scratch: str) -> dict[str, str]:
    environment = _RETRIES | dict(os.environ)
    environment.pop("WANDB_SERVICE", None)  # the caller's own
    return environment | {
        "WANDB_ERROR_REPORTING": "false",  # or it would contact other hosts than the W&B server
        "WANDB_SILENT": "true",
        "WANDB_DIR": scratch,
        "WANDB_CACHE_DIR": scratch,  # its logs, and history files that it would never renew
    }
