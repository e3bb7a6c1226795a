"""The JSON report, written and read back."""

import json
from dataclasses import replace
from pathlib import Path

import msgspec

from dcell_audit.core.errors import reading
from dcell_audit.core.results import SCHEMA_VERSION, AnyResults, Results

GENERATOR = "dcell-audit"


def render(audit: Results) -> str:
    runs = [msgspec.to_builtins(replace(run, curves=())) for run in audit.runs]
    document = {
        "schema_version": SCHEMA_VERSION,
        "generator": GENERATOR,
        "version": audit.version,
        "command": audit.command,
        "exit_status": audit.exit_status,
        "notes": audit.notes,
        "findings": msgspec.to_builtins(audit.findings),
        "runs": [{key: value for key, value in run.items() if key != "curves"} for run in runs],
    }
    # "##[" starts a command anywhere in a line of a GitHub Actions log.
    return json.dumps(document, indent=2, allow_nan=False).replace("##[", "#\\u0023[") + "\n"


def read_report(path: Path, kind: type[AnyResults]) -> AnyResults:
    """Read a JSON report back into results."""
    with reading(path):
        document = json.loads(path.read_bytes())
        if (version := document.get("schema_version")) != SCHEMA_VERSION:
            raise ValueError(
                f"has schema version {version}, and this release reads {SCHEMA_VERSION}"
            )
        return msgspec.convert(document, kind)
