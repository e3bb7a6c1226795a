"""A torchcell dataset folder."""

import json

import lmdb


def write_dataset(folder, deleted, target, splits, training=()):
    (folder / "processed").mkdir(parents=True)
    with lmdb.open(str(folder / "processed/lmdb"), lock=False) as env, env.begin(write=True) as db:
        for index, (genes, value) in enumerate(zip(deleted, target.tolist(), strict=True)):
            genotype = {"perturbations": [{"systematic_gene_name": gene} for gene in genes]}
            experiment = {"genotype": genotype, "phenotype": {"gene_interaction": value}}
            db.put(str(index).encode(), json.dumps([{"experiment": experiment}]).encode())
    for name, indices in splits.items():
        (path := folder / "data_module_cache" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"train": list(training), "val": list(indices), "test": []}))
