import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "fixtures"
VAL = FIXTURES / "dcell" / "val.csv"
COMMAND = [sys.executable, "-m", "dcell_audit"]


def truth(name):
    """What torchcell's own code computed while the fixture trained."""
    return json.loads((FIXTURES / "truth" / f"{name}.json").read_text())


def run_id(name):
    known = truth(name)["run_id"]
    return f"{name}/version_0" if known == name else known


def rules(run):
    return [found.rule for found in run.findings]


def outcome(run):
    """The status, or "consistent" for a run that --trust-config would let pass."""
    shut = {found.rule for found in run.findings if found.gate != "pass"}
    return "consistent" if shut == {"declared-objective"} else run.status


def only(result):
    (run,) = result.runs
    return run


def command(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    done = subprocess.run([*COMMAND, *map(str, arguments)], text=True, check=False, **options)
    assert "Traceback" not in done.stderr
    return done
