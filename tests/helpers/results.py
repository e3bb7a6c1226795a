from dcell_audit import Audit, Finding, RunResult, Status
from dcell_audit.core.evidence import Evidence, Strength, ValueTest
from dcell_audit.core.results import PartResult, Scores, Validation

HOSTILE = (
    "::error::<img src=x onerror=alert(1)>|`a`[b](//c) @all #1 \x1b[31m\n##[group]=1+1 [red]\udcff"
)
BEST, LAST = Validation(3, 39, 0.02, 0.004, 0.15), Validation(9, 99, 0.01, 0.006, 0.05)
SCORES = Scores(BEST, LAST, LAST, BEST)


def run(run_id="ab12cd34", status=Status.AFFECTED, message="It broadcast.", **fields):
    rule, step = fields.pop("rule", "legacy-objective"), fields.pop("step", "Retrain.")
    found = Finding(rule, message, step, status.gate, accepted=fields.pop("accepted", None))
    gate = "pass" if found.accepted else status.gate
    usual = {"loss": "dcell", "regimes": ("legacy",), "alpha": 0.3, "findings": (found,)}
    return RunResult(run_id, status=status, **{**usual, "gate": gate, **fields})


def fine(run_id="ok", message="It optimised the sum loss.", **fields):
    usual = {"regimes": ("sum",), "rule": "valid-objective", "step": "Nothing to do."}
    return run(run_id, Status.UNAFFECTED, message, **usual | fields)


def replay(allows=("legacy",), tolerance=5e-6, **fields):
    """Evidence that lies 5e-7 from legacy, 1% from mean and a factor of 20 from sum."""
    values = {"sum": 20.0, "mean": 1.01, "legacy": 1.0000005}
    distances = {"sum": 19, "mean": 1e-2, "legacy": 5e-7}
    test = ValueTest("val/auxiliary_loss", 99, 1.0, values, distances, tolerance)
    return Evidence("replay", Strength.PROVEN, allows, None, "Replayed.", test=test, **fields)


def proven(*evidence, **fields):
    parts = (PartResult(1, Status.AFFECTED, regimes=("legacy",)),)
    return run(evidence=evidence or (replay(),), parts=parts, **fields)


def result(*runs, notes=(), findings=()):
    return Audit(runs, "1.0", "dcell-audit runs", notes, findings)
