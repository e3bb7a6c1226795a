"""Every benchmark, each beside its peer, as Markdown tables. Run `make benchmark`."""

import argparse
import importlib
from pathlib import Path

from measure import ROOT

PARTS = ["replay", "log_formats", "losses", "captures"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=PARTS, help=f"some of {', '.join(PARTS)}")
parser.add_argument("--yeast", type=Path, help="a yeast-sized run with val.csv; default: train one")
parser.add_argument("--exports", type=Path, help="a folder of exported logs; default: make one")
parser.add_argument("--work", type=Path, default=ROOT / ".benchmarks", help="where inputs are kept")
options = parser.parse_args()

work = options.work.resolve()
work.mkdir(parents=True, exist_ok=True)
for part in options.parts:
    importlib.import_module(part).run(work, options)
