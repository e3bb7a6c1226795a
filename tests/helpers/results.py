from dcell_audit import Audit, Finding, RunResult, Status

HOSTILE = (
    "::error::<img src=x onerror=alert(1)>|`a`[b](//c) @all #1 \x1b[31m\n##[group]=1+1 [red]\udcff"
)


def run(run_id="ab12cd34", status=Status.AFFECTED, message="It broadcast.", **fields):
    found = Finding("legacy-objective", message, "Retrain.", status.gate)
    fields = {"regimes": ("legacy",), "alpha": 0.3, "gate": status.gate, **fields}
    return RunResult(run_id, "dcell", status, findings=(found,), **fields)


def result(*runs, notes=()):
    return Audit(runs, "1.0", "dcell-audit runs", notes)
