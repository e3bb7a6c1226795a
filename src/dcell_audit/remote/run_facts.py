"""What the server says of a run, besides its history and its files."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dcell_audit import __version__

ServerRun = Any  # wandb.apis.public.Run, most of whose attributes are looked up as they are used

_RESUMED_FEATURE = 5  # in the client's telemetry, wandb_telemetry.proto
_ENDED = {"finished": 0, "failed": 1, "killed": 255}  # a crashed run never wrote an exit code


@dataclass(frozen=True)
class Facts:
    resumed: bool
    forked_from: str | None
    fork_step: float  # the last step that is its parent's, or -1
    started: datetime  # at the latest
    slurm_job: str | None

    @classmethod
    def of(cls, run: ServerRun, metadata_file: Path | None) -> "Facts":
        run.load(force=True)  # a run that came from a listing has lost the config's "_wandb"
        internal = run.rawconfig.get("_wandb") or {}
        branch = internal.get("branch_point") or {}
        is_rewound = branch.get("run_id") == run.id
        fork = {} if is_rewound else branch
        # "t" and "3" are the features used, and "e" has an entry for each process that wrote.
        used = (internal.get("t") or {}).get("3") or ()
        resumed = is_rewound or _RESUMED_FEATURE in used or len(internal.get("e") or ()) > 1
        metadata = json.loads(metadata_file.read_bytes()) if metadata_file else {}
        # The server creates a run when it is synced, which may be weeks after it began.
        started = min(map(_moment, filter(None, [run.created_at, metadata.get("startedAt")])))
        job = (metadata.get("slurm") or {}).get("job_id")
        return cls(resumed, fork.get("run_id"), fork.get("step", -1), started, job and str(job))


def created(run: ServerRun) -> datetime:
    return _moment(run.created_at)


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def exit_code(run: ServerRun) -> int | None:
    return _ENDED.get(run.state)


def run_stamp(run: ServerRun) -> str:
    """Changes with anything that the fetched log holds. Take it from the listing."""
    identity = [__version__, run.url, run.storage_id, run.name, run.group, run.commit]
    progress = [run.state, run.heartbeat_at, run.history_line_count, run.history_keys]
    return stamp(identity, progress, run.config)


def stamp(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
