"""Whole audits of logs against readers that only load them."""

import json
import sys
import warnings
from functools import cache

import pandas as pd
from measure import BIN, command, heading, process, row, script

from helpers import logs

_TBPARSE = "from tbparse import SummaryReader; SummaryReader(sys.argv[1]).scalars"
_PANDAS = {
    "csv": "read_csv(sys.argv[1])",
    "parquet": "read_parquet(sys.argv[1])",
    "jsonl": "read_json(sys.argv[1], lines=True)",
}
_API = "import dcell_audit; dcell_audit.audit(sys.argv[1], curves=False)"
_NEEDLE = "Using a target size"
_PROGRESS = "Epoch 12:  45%|████▌     | 50/111 [01:02<01:16,  0.80it/s, v_num=48by, loss=0.0039]\n"


def wandb_file(folder, steps, warns=False):
    if not folder.exists():
        import wandb

        folder.mkdir()
        with wandb.init(dir=folder, config=logs.config()) as run:
            for values in logs.history(steps)[:steps]:
                if warns:
                    print(_warning((600,), (600, 1)), end="", file=sys.stderr)
                run.log(values)
    return next(folder.rglob("*.wandb"))


@cache
def _warning(given, target):
    import torch

    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.nn.MSELoss()(torch.zeros(given), torch.zeros(target))
    one = caught[0]
    return warnings.formatwarning(one.message, one.category, one.filename, one.lineno)


def both(case, path, *peer, repeats=5):
    row(f"{case}, command", command(path, repeats=repeats), *peer)
    row(f"{case}, script with the API", script(_API, path, repeats=repeats), *peer)


def run(work, options):
    heading("Logs")
    exports = options.exports or logs.write_export(work / "exports", logs.history(7000))
    row("A folder of exports", command(exports), "`import pandas`", script("import pandas"))
    rows = logs.history(200_000)
    own_logs(work, rows)
    histories(work, rows)
    consoles(work)
    archives(work, rows)


def own_logs(work, rows):
    for steps, warns in [(200, False), (20_000, False), (20_000, True)]:
        path = wandb_file(work / f"wandb-{steps}-{warns}", steps, warns)
        peer = "`wandb leet inspect`", process(BIN / "wandb", "leet", "inspect", "--json", path)
        case = f"`.wandb`, {steps:,} rows" + " with a warning on each" * warns
        both(case, path, *peer) if warns else row(case, command(path), *peer)
    for count in (1000, 1_000_000):
        folder = logs.write_events(work / f"events-{count}", logs.as_scalars(rows)[:count]).parent
        peer = script(_TBPARSE, folder, repeats=1)
        row(f"TensorBoard, {count:,} scalars", command(folder), "tbparse", peer)


def histories(work, rows):
    paths = {suffix: work / f"history_large.{suffix}" for suffix in _PANDAS}
    logs.write_csv(paths["csv"], rows)
    pd.DataFrame(rows).to_parquet(paths["parquet"])
    paths["jsonl"].write_text("".join(f"{json.dumps(values)}\n" for values in rows))
    for suffix, path in paths.items():
        peer = script(f"import pandas; pandas.{_PANDAS[suffix]}", path)
        both(f"`.{suffix}`, {len(rows):,} rows", path, "pandas", peer)


def consoles(work):
    """Each is searched to its end, where the last has its only warning of a broadcast."""
    for case, line, end in [
        ("progress bars", _PROGRESS, ""),
        ("printed shapes", "step 50: batch size 600, heads torch.Size([2655, 600])\n", ""),
        ("harmless warnings", _PROGRESS + _warning((1,), ()), ""),
        ("progress bars and one warning", _PROGRESS, _warning((600,), (600, 1))),
    ]:
        if not (path := work / f"{case.replace(' ', '-')}.out").exists():
            piece = line.encode() * (10**6 // len(line.encode()))
            with path.open("wb") as file:
                file.writelines([piece] * 1000 + [end.encode()])
        # grep stops at the first match if its output is /dev/null.
        peer = process("sh", "-c", 'grep -cF "$0" "$1" | cat', _NEEDLE, path, repeats=3)
        both(f"1 GB console of {case}", path, "`grep -cF`", peer, repeats=3)


def archives(work, rows):
    costs = []
    for count in (1000, 10_000):
        shared = {"Group": "g", "devices": 4, "aux_reduction": "mean", "aux_alpha": 0.3}
        runs = [
            {"ID": f"r{n}", "Created": logs.AFTER_FIX + 60 * n, "epoch": None if n % 4 else 9}
            | shared
            for n in range(count)
        ]
        costs.append(command(logs.write_csv(work / f"table-{count}/runs.csv", runs), repeats=3))
    row("A runs table of 10,000 rows in one group", costs[1], "1,000 rows", costs[0])

    for count in (250, 1000):
        if not (archive := work / f"archive-{count}").exists():
            for number in range(count):
                logs.write_wandb(archive, f"run{number}", logs.config(), rows[:500])
        row(f"{count:,} W&B folders of 500 rows", command(archive, repeats=1))
    row("1,000 W&B folders, `--jobs 1`", command(archive, "--jobs", 1, repeats=1))
    row("1,000 W&B folders, `--report`", command(archive, "--report", work / "report", repeats=1))
