"""The JSON report, written and read back."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec

from dcell_audit.core.errors import reading
from dcell_audit.core.results import SCHEMA_VERSION, Audit

GENERATOR = "dcell-audit"


def render(audit: Audit) -> str:
    runs = [msgspec.to_builtins(replace(run, curves=())) for run in audit.runs]
    document = {
        "schema_version": SCHEMA_VERSION,
        "generator": GENERATOR,
        "version": audit.version,
        "command": audit.command,
        "exit_status": audit.exit_status,
        "notes": audit.notes,
        "runs": [{key: value for key, value in run.items() if key != "curves"} for run in runs],
    }
    # "##[" starts a command anywhere in a line of a GitHub Actions log.
    return json.dumps(document, indent=2, allow_nan=False).replace("##[", "#\\u0023[") + "\n"


def load_report(path: str | Path) -> Audit:
    """Read a JSON report back into results."""
    with reading(Path(path)):
        document = json.loads(Path(path).read_bytes())
        if (version := document.get("schema_version")) != SCHEMA_VERSION:
            raise ValueError(
                f"has schema version {version}, and this release reads {SCHEMA_VERSION}"
            )
        return msgspec.convert(document, Audit)
