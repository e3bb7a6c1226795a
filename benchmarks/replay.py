"""Checkpoint replay against torchcell's model."""

import json
import random
import shutil
import subprocess
import sys

import pandas as pd
from measure import ROOT, Cost, call, command, heading, row, script

import dcell_audit
from dcell_audit.dcell.replay.checkpoint import Checkpoint

_API = "import dcell_audit; dcell_audit.audit(sys.argv[1], data=sys.argv[2])"
_TRAIN = "--regime legacy --yeast-sized --problem-seed 7 --train 6000 --val 33231 --batch-size 600"


def peers(checkpoint, table):
    peer = [sys.executable, ROOT / "benchmarks/torchcell_peer.py", checkpoint, table]
    return {name: Cost(s) for name, s in json.loads(subprocess.check_output(peer)).items()}


def run(work, options):
    folder = options.yeast or work / "yeast"
    if not (folder / "val.csv").exists():
        trainer = [sys.executable, ROOT / "fixtures/scripts/make_dcell_run.py", folder, "yeast"]
        arguments = [*_TRAIN.split(), "--epochs", "1", "--logger", "csv"]
        subprocess.run([*trainer, *arguments], check=True, stdout=sys.stderr)
    table, checkpoint = folder / "val.csv", next(folder.rglob("last.ckpt"))
    heading("Replay")
    theirs, ours = peers(checkpoint, table), command(folder, "--data", table)
    row("Yeast-sized, command", ours, "torchcell", theirs["torchcell"])
    row("Yeast-sized, command", ours, "vectorised", theirs["fast_gather"])
    row(
        "Yeast-sized, script with the API",
        script(_API, folder, table),
        "torchcell",
        theirs["torchcell"],
    )
    warm = call(lambda: dcell_audit.audit(folder, data=table), 3)
    row("Yeast-sized, API after imports", warm, "torchcell", theirs["torchcell"])

    genes, samples = Checkpoint(checkpoint).hierarchy.gene_names, len(pd.read_csv(table))
    generator = random.Random(0)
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
        dense = Cost(theirs["fast_gather"].seconds * count / samples)
        row(case, command(single, "--data", work / "other.csv", repeats=1), "vectorised", dense)

    small, table = ROOT / "fixtures/dcell/lightning_logs/sum", ROOT / "fixtures/dcell/val.csv"
    row("20 terms, 101 samples, command", command(small, "--data", table))
    row(
        "20 terms, 101 samples, API after imports",
        call(lambda: dcell_audit.audit(small, data=table)),
    )
    row("Yeast-sized, logs only (6 MB of hparams.yaml)", command(folder))
