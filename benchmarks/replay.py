"""Checkpoint replay against torchcell's model, and against an audit of the logs alone."""

import json
import random
import shutil
import subprocess
import sys

import pandas as pd
import yeast_runs
from measure import ROOT, Cost, call, command, heading, row, script

import dcell_audit
from dcell_audit.dcell.replay.checkpoint import Checkpoint

_API = "import dcell_audit; dcell_audit.audit(sys.argv[1], data=sys.argv[2:])"
_REPEATS = 15  # the time to get fresh memory varies much on a virtual machine


def run(work, options):
    heading("Replay")
    yeast_sized(work, options.yeast or yeast_runs.trained(work))
    full_checkpoints(work)
    small_runs(work)


def peers(checkpoint, table):
    peer = [sys.executable, ROOT / "benchmarks/torchcell_peer.py", checkpoint, table]
    return {name: Cost(s) for name, s in json.loads(subprocess.check_output(peer)).items()}


def yeast_sized(work, folder):
    table, checkpoint = folder / "val.csv", next(folder.rglob("last.ckpt"))
    theirs, ours = peers(checkpoint, table), command(folder, "--data", table, repeats=_REPEATS)
    torchcell = "torchcell", theirs["torchcell"]
    row("Yeast-sized, command", ours, *torchcell)
    row("Yeast-sized, command", ours, "vectorised", theirs["fast_gather"])
    row(
        "Yeast-sized, script with the API",
        script(_API, folder, table, repeats=_REPEATS),
        *torchcell,
    )
    warm = call(lambda: dcell_audit.audit(folder, data=table), 3)
    row("Yeast-sized, API after imports", warm, *torchcell)
    row("Yeast-sized, logs only (6 MB of hparams.yaml)", command(folder))
    other_samples(work, checkpoint, len(pd.read_csv(table)), theirs["fast_gather"])


def other_samples(work, checkpoint, samples, vectorised):
    genes, generator = Checkpoint(checkpoint).hierarchy.gene_names, random.Random(0)
    # These samples are not the run's, which would send the audit through every other checkpoint.
    shutil.rmtree(single := work / "single", ignore_errors=True)
    shutil.copytree(
        checkpoint.parents[1], single, ignore=shutil.ignore_patterns("*-best*", "*-last*")
    )
    for case, count, sizes in [
        ("Ten times the samples", 10 * samples, [3]),
        ("Double knockouts", samples, [2]),
        ("1 to 10 genes", samples, range(1, 11)),
        ("60 genes, a quarter of the samples", samples // 4, [60]),
        ("1,000 genes, a quarter of the samples", samples // 4, [1000]),
    ]:
        deleted = [generator.sample(genes, generator.choice(sizes)) for _ in range(count)]
        other = pd.DataFrame({"genes": map(";".join, deleted), "target": generator.random()})
        other.to_csv(work / "other.csv", index=False)
        dense = Cost(vectorised.seconds * count / samples)
        row(case, command(single, "--data", work / "other.csv", repeats=1), "vectorised", dense)


def full_checkpoints(work):
    """The replay of these runs cannot decide, so Adam's state is tested where there is one."""
    table = yeast_runs.trained(work) / "val.csv"
    full = yeast_runs.stretched(work, "yeast-full", 1)
    bare = yeast_runs.stretched(work, "yeast-weights-only", 1, optimizer=False)
    ours, replay = (command(folder, "--data", table, repeats=_REPEATS) for folder in (full, bare))
    row("Gradient test on a full checkpoint, command", ours, "weights only", replay)
    through_api = [script(_API, folder, table) for folder in (full, bare)]
    row("The same, script with the API", through_api[0], "weights only", through_api[1])

    count = yeast_runs.RUNS * yeast_runs.CHECKPOINTS
    row(
        f"{yeast_runs.RUNS} yeast-sized runs of {yeast_runs.CHECKPOINTS} full checkpoints each",
        command(yeast_runs.archive(work), "--data", table, repeats=1),
        f"{count} single audits",
        Cost(count * ours.seconds),
    )


def small_runs(work):
    small, table = ROOT / "fixtures/dcell/lightning_logs/sum", ROOT / "fixtures/dcell/val.csv"
    case = "20 terms, 101 samples"
    row(f"{case}, command", command(small, "--data", table), "logs alone", command(small))
    through_api = script(_API, small, table)
    row(f"{case}, script with the API", through_api, "logs alone", script(_API, small))
    row(f"{case}, API after imports", call(lambda: dcell_audit.audit(small, data=table)))

    whole, logs = ROOT / "fixtures/group_dro", work / "group-dro-logs"
    shutil.copytree(whole, logs, ignore=shutil.ignore_patterns("*.parquet"), dirs_exist_ok=True)
    case = "3 Group-DRO runs with their batches"
    row(f"{case}, command", command(whole), "logs alone", command(logs))
    row(f"{case}, script with the API", script(_API, whole), "logs alone", script(_API, logs))
