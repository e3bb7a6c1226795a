"""What the server says of a run, besides its history and its files."""

import hashlib
import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from dcell_audit import __version__
from dcell_audit.remote.project import ServerRun

_RESUMED_FEATURE = 5  # in the client's telemetry, wandb_telemetry.proto
_ENDED = {"finished": 0, "failed": 1, "killed": 255}  # a crashed run never wrote an exit code


@dataclass(frozen=True)
class Lineage:
    resumed: bool
    forked_from: str | None = None
    fork_step: float = -1

    @classmethod
    def of(cls, run: ServerRun) -> "Lineage":
        run.load(force=True)  # a run that came from a listing has lost the config's "_wandb"
        internal = run.rawconfig.get("_wandb") or {}
        branch = internal.get("branch_point") or {}
        is_rewound = branch.get("run_id") == run.id
        # "t" and "3" are the features used, and "e" has an entry for each process that wrote.
        used = (internal.get("t") or {}).get("3") or ()
        resumed = is_rewound or _RESUMED_FEATURE in used or len(internal.get("e") or ()) > 1
        if is_rewound or not branch:
            return cls(resumed)
        return cls(resumed, branch["run_id"], branch["step"])


def created(run: ServerRun) -> datetime:
    moment = datetime.fromisoformat(run.created_at)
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
