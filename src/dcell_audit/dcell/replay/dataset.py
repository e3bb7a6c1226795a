"""A torchcell dataset folder: records in LMDB, and a cache of index files that split them."""

import json
import threading
from pathlib import Path
from typing import Literal

import numpy as np

from dcell_audit.dcell.replay.samples import Samples, make_samples
from dcell_audit.files import limits

_CACHE, _RECORDS = "data_module_cache", Path("processed", "lmdb")
_LMDB_LOCK = threading.Lock()  # a process may have one database open only once


def index_files(folder: Path) -> list[Path]:
    if not (folder / _RECORDS).is_dir():
        raise ValueError(f"is not a torchcell dataset folder: it has no {_RECORDS}")
    found = sorted((folder / _CACHE).rglob("index_*seed_*.json"))
    indexes = [path for path in found if not path.name.startswith("index_details")]
    if not indexes:
        raise ValueError(f"has no split: no index_seed_*.json under {_CACHE}")
    return indexes


def split_indices(index_file: Path, split: Literal["train", "val"]) -> list[int]:
    limits.check(index_file.stat().st_size, limits.TABLE_BYTES, "bytes")
    indices = json.loads(index_file.read_bytes()).get(split, [] if split == "train" else None)
    if not isinstance(indices, list):
        raise ValueError(f"has no list of '{split}' indices")
    return indices


def read_records(index_file: Path, indices: list[int]) -> Samples:
    import lmdb

    roots = [folder.parent for folder in index_file.parents if folder.name == _CACHE]
    if not roots:
        raise ValueError(f"does not lie in a dataset's {_CACHE} folder")
    genes, targets = [], []
    records_path = str(roots[0] / _RECORDS)
    # Without a lock file, LMDB writes nothing.
    with _LMDB_LOCK, lmdb.open(records_path, readonly=True, lock=False) as env, env.begin() as db:
        needed = (env.info()["last_pgno"] + 1) * env.stat()["psize"]
        if Path(records_path, "data.mdb").stat().st_size < needed:  # reading on would crash
            raise ValueError(f"{_RECORDS} is cut off")
        for index in indices:
            stored = db.get(str(index).encode())
            if stored is None:
                raise ValueError(f"names record {index}, which {_RECORDS} lacks")
            experiments = [record["experiment"] for record in json.loads(bytes(stored))]
            deleted = [p for e in experiments for p in e["genotype"]["perturbations"]]
            values = [e["phenotype"].get("gene_interaction") for e in experiments]
            scores = [value for value in values if value is not None]
            if len(scores) != 1:
                raise ValueError(f"record {index} has {len(scores)} gene_interaction values, not 1")
            genes.append([gene["systematic_gene_name"].upper() for gene in deleted])
            targets.append(scores[0])
    return make_samples(genes, np.array(targets, np.float64), ordered=True)
