"""Write a fetched run as the `.wandb` file that its client would have written."""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from dcell_audit.remote.run_facts import Facts, ServerRun, exit_code
from dcell_audit.remote.secrets import Secrets

_MAGIC, _BLOCK, _CHUNK = b":W&B\xe1\xbe\x00", 32768, struct.Struct("<IHB")
_KINDS = {(True, True): 1, (True, False): 2, (False, False): 3, (False, True): 4}  # first, last


def write_log(
    path: Path, run: ServerRun, facts: Facts, rows: list[dict[str, Any]], secrets: Secrets
) -> None:
    own = [row for row in rows if row["_step"] > facts.fork_step]  # the rest are its parent's
    with path.open("wb") as file:
        file.writelines(_framed(r.SerializeToString() for r in _records(run, facts, own, secrets)))


def _records(
    run: ServerRun, facts: Facts, rows: list[dict[str, Any]], secrets: Secrets
) -> Iterator[Any]:
    from wandb.proto.wandb_internal_pb2 import Record

    record = Record()
    head = record.run
    head.run_id, head.entity, head.project = run.id, run.entity, run.project
    head.display_name, head.run_group = (
        secrets.hide((label or "").encode()).decode() for label in (run.name, run.group)
    )
    if not facts.resumed:  # otherwise it may be any part's, and the metadata has the last one's
        head.git.commit = run.commit or ""
    times = [row["_timestamp"] for row in rows[:1] if "_timestamp" in row]
    head.start_time.seconds = int(min([facts.started.timestamp(), *times]))
    if facts.forked_from:
        point = head.branch_point
        point.run, point.metric, point.value = facts.forked_from, "_step", facts.fork_step
    for key, value in json.loads(secrets.hide(json.dumps(run.config).encode())).items():
        head.config.update.add(key=key, value_json=json.dumps(value))
    yield record

    if facts.slurm_job:
        record = Record()
        record.environment.slurm["job_id"] = facts.slurm_job
        yield record

    for row in rows:
        record = Record()
        record.history.step.num = row["_step"]
        for key, value in row.items():
            record.history.item.add(key=key, value_json=json.dumps(value))
        yield record

    if (code := exit_code(run)) is not None:
        record = Record()
        record.exit.SetInParent()
        record.exit.exit_code, record.exit.runtime = code, int(_runtime(run, rows))
        yield record


def _runtime(run: ServerRun, rows: list[dict[str, Any]]) -> float:
    summary = run.summary_metrics
    known = [(summary.get("_wandb") or {}).get("runtime"), summary.get("_runtime")]
    return float(max(filter(None, known + [row.get("_runtime") for row in rows]), default=0))


def _framed(records: Iterable[bytes]) -> Iterator[bytes]:
    """The framing that `files.framing.wandb_records` reads. W&B has no writer in Python."""
    yield _MAGIC
    room = _BLOCK - len(_MAGIC)
    for rest in records:
        is_first = True
        while rest:
            if room < _CHUNK.size:
                yield bytes(room)
                room = _BLOCK
            piece, rest = rest[: room - _CHUNK.size], rest[room - _CHUNK.size :]
            kind = _KINDS[is_first, not rest]
            yield _CHUNK.pack(zlib.crc32(bytes([kind]) + piece), len(piece), kind) + piece
            room, is_first = room - _CHUNK.size - len(piece), False
