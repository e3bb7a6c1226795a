"""The process that runs W&B's client. It reports to `fetching` in lines on its standard output."""

import os
import shutil
import signal
import sys
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from dcell_audit.remote import cache
from dcell_audit.remote.address import Address
from dcell_audit.remote.cache import Failure, Listing
from dcell_audit.remote.project import Project
from dcell_audit.remote.run_facts import ServerRun
from dcell_audit.remote.run_folder import folder_name, update_folder
from dcell_audit.remote.secrets import Secrets
from dcell_audit.runs.fetched import RECEIPT


def main(address: Address) -> None:
    secrets = Secrets(os.environ.get("WANDB_API_KEY"))
    try:
        project = Project(address)
        secrets = Secrets(project.api_key)
        listing = _Download(project, secrets).listing()
        cache.save(cache.listing_file(address), listing)
    except Exception as error:  # the client raises many kinds, and any of them is the cause
        _tell("failure", Failure(None, f"could not be fetched: {secrets.cause(error)}"))
    else:
        _tell("listing", listing)


class _Download:
    def __init__(self, project: Project, secrets: Secrets) -> None:
        self._project = project
        self._secrets = secrets
        self._home = cache.project_folder(project.address)
        self._listing = Listing(datetime.now(UTC).date().isoformat())

    def listing(self) -> Listing:
        asked = self._project.address.run
        runs = self._project.job_of(asked) if asked else self._project.runs()
        if asked and not runs:
            raise ValueError("the project has no run with this id (a run's name will not do)")
        if not asked:
            _remove_deleted(self._home, runs)
        # One run at a time, since the server limits requests by the minute.
        pending, seen = deque(runs), {run.id for run in runs}
        while pending:
            run = pending.popleft()
            _tell("progress", (run.id, len(seen) - len(pending), len(seen)))
            try:
                parent = self._fetch(run)
            except Exception as error:
                self._fail(run, f"could not be fetched: {self._secrets.cause(error)}")
                if pending and not self._project.answers():
                    self._give_up(pending)
                continue
            if asked and parent and parent not in seen:  # a fork has its parent's faults
                more = [other for other in self._project.job_of(parent) if other.id not in seen]
                pending += more
                seen |= {other.id for other in more}
        return self._listing

    def _fetch(self, run: ServerRun) -> str | None:
        """Returns the id of the run that this one was forked from."""
        folder = self._home / folder_name(run)
        receipt, gaps = update_folder(folder, run, self._secrets)
        self._listing.folders[run.id] = folder.name
        for gap in gaps:
            self._fail(run, f"was fetched only in part: {gap}")
        return receipt.forked_from

    def _give_up(self, pending: deque[ServerRun]) -> None:
        """Spares each remaining run its own minute of retries."""
        while pending:
            self._fail(pending.popleft(), "could not be fetched: the server stopped answering")

    def _fail(self, run: ServerRun, cause: str) -> None:
        self._listing.failures.append(Failure(run.id, cause))


def _remove_deleted(home: Path, runs: list[ServerRun]) -> None:
    current = set()
    for run in runs:
        with suppress(ValueError):  # reported when the run's turn comes
            current.add(folder_name(run))
    for receipt in home.glob(f"run-*/{RECEIPT}"):
        if receipt.parent.name not in current:
            shutil.rmtree(receipt.parent, ignore_errors=True)


def _tell(kind: str, body: object) -> None:
    sys.stdout.buffer.write(b"%s %s\n" % (kind.encode(), msgspec.json.encode(body)))
    sys.stdout.flush()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that half-written files are removed
    main(Address.parse(sys.argv[1]))
