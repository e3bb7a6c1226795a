"""Whole audits of logs against readers that only load them."""

import json

import pandas as pd
from measure import BIN, ROOT, call, command, heading, process, row, script

import dcell_audit

from helpers import logs

_TBPARSE = "from tbparse import SummaryReader; SummaryReader(sys.argv[1]).scalars"
_PANDAS = {
    "csv": "read_csv(sys.argv[1])",
    "parquet": "read_parquet(sys.argv[1])",
    "jsonl": "read_json(sys.argv[1], lines=True)",
}


def wandb_file(folder, steps):
    if not folder.exists():
        import wandb

        folder.mkdir()
        with wandb.init(dir=folder, config=logs.config()) as run:
            for values in logs.history(steps)[:steps]:
                run.log(values)
    return next(folder.rglob("*.wandb"))


def run(work, options):
    heading("Logs")
    exports = options.exports or logs.write_export(work / "exports", logs.history(7000))
    row("A folder of exports", command(exports), "`import pandas`", script("import pandas"))
    for steps in (200, 20_000):
        path = wandb_file(work / f"wandb-{steps}", steps)
        peer = process(BIN / "wandb", "leet", "inspect", "--json", path)
        row(f"`.wandb`, {steps:,} rows", command(path), "`wandb leet inspect`", peer)
    row("`.wandb`, 20,000 rows, API after imports", call(lambda: dcell_audit.audit(path)))

    rows = logs.history(200_000)
    for count in (1000, 1_000_000):
        folder = logs.write_events(work / f"events-{count}", logs.as_scalars(rows)[:count]).parent
        peer = script(_TBPARSE, folder, repeats=1)
        row(f"TensorBoard, {count:,} scalars", command(folder), "tbparse", peer)
    row(
        "TensorBoard, 1,000,000 scalars, API after imports",
        call(lambda: dcell_audit.audit(folder), 3),
    )

    paths = {suffix: work / f"history_large.{suffix}" for suffix in _PANDAS}
    logs.write_csv(paths["csv"], rows)
    pd.DataFrame(rows).to_parquet(paths["parquet"])
    paths["jsonl"].write_text("".join(f"{json.dumps(values)}\n" for values in rows))
    for suffix, path in paths.items():
        peer = script(f"import pandas; pandas.{_PANDAS[suffix]}", path)
        row(f"`.{suffix}`, {len(rows):,} rows", command(path), "pandas", peer)

    for count in (250, 1000, 4000):
        if not (archive := work / f"archive-{count}").exists():
            for number in range(count):
                logs.write_wandb(archive, f"run{number}", logs.config(), rows[:500])
        row(f"{count:,} W&B folders of 500 rows", command(archive, repeats=1))
        row(f"{count:,} W&B folders, `--jobs 1`", command(archive, "--jobs", 1, repeats=1))
    archive = work / "archive-1000"
    row("1,000 W&B folders, `--report`", command(archive, "--report", work / "report", repeats=1))
    row("3 Group-DRO runs with their batches", command(ROOT / "fixtures/group_dro"))
