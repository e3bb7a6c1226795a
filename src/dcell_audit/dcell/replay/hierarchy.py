"""The Gene Ontology hierarchy that wires a DCell model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files import limits
from dcell_audit.files.torch_archive import Archive

# Bounds the table of one layer's terms by genes that planning fills.
_LAYER_TERMS = 256


@dataclass(frozen=True)
class Hierarchy:
    term_names: list[str]
    gene_names: list[str]
    strata: list[list[int]]  # deepest first, so children come before their parents
    children: list[list[int]]  # per term, in input order
    genes: list[Array]  # per term, in input order
    units: list[int]  # per term

    @property
    def root(self) -> int:
        return self.strata[-1][0]

    @cached_property
    def layers(self) -> list[list[int]]:
        """Terms of one stratum and width, which are evaluated together. Children come first."""
        layers = []
        for stratum in self.strata:
            by_width: dict[int, list[int]] = {}
            for term in stratum:
                by_width.setdefault(self.units[term], []).append(term)
            for terms in by_width.values():
                starts = range(0, len(terms), _LAYER_TERMS)
                layers += [terms[start : start + _LAYER_TERMS] for start in starts]
        return layers

    @cached_property
    def spent(self) -> list[list[int]]:
        """Per layer, the terms whose outputs no later layer reads."""
        last_reader = {
            read: index
            for index, layer in enumerate(self.layers)
            for term in layer
            for read in (term, *self.children[term])
        }
        spent: list[list[int]] = [[] for _ in self.layers]
        for term, index in last_reader.items():
            spent[index].append(term)
        return spent

    @cached_property
    def fingerprint(self) -> str:
        """Equal for checkpoints that can share a plan."""
        wiring = repr((self.gene_names, self.layers, self.children, [len(g) for g in self.genes]))
        return hashlib.sha256(wiring.encode() + np.concatenate(self.genes).tobytes()).hexdigest()


def read_hierarchy(archive: Archive, graph: Any, units: Callable[[int], int]) -> Hierarchy:
    """Rebuild the hierarchy from the inert remains of a pickled PyG `HeteroData`."""
    nodes, edges = graph.state["_node_store_dict"], graph.state["_edge_store_dict"]
    ontology = nodes["gene_ontology"].state["_mapping"]
    count = int(ontology["num_nodes"])
    limits.check(count, limits.TERMS, "terms")

    stored = ontology["stratum_to_terms"]
    strata = [archive.array(stored[key]).tolist() for key in sorted(stored, reverse=True)]
    if sorted(term for stratum in strata for term in stratum) != list(range(count)):
        raise ValueError("its strata do not list every term once")
    height = {term: index for index, stratum in enumerate(strata) for term in stratum}

    parents: dict[int, list[int]] = {}
    links = edges.get(("gene_ontology", "is_child_of", "gene_ontology"))
    if links is not None:
        for child, parent in archive.array(links.state["_mapping"]["edge_index"]).T.tolist():
            parents.setdefault(child, []).append(parent)
    # torchcell orders a term's children by each child's first edge, wherever that edge leads.
    children: list[list[int]] = [[] for _ in range(count)]
    for child, its_parents in parents.items():
        for parent in its_parents:
            if height[child] >= height[parent]:
                raise ValueError(f"term {child} lies no deeper than its parent {parent}")
            children[parent].append(child)

    gene_names = [str(name) for name in nodes["gene"].state["_mapping"]["node_ids"]]
    term, gene = archive.array(ontology["go_gene_strata_state"])[:, :2].astype(np.int64).T
    if ((gene < 0) | (gene >= len(gene_names)) | (term >= count)).any():
        raise ValueError("its annotations name genes or terms that it does not have")
    ends = np.cumsum(np.bincount(term, minlength=count))
    return Hierarchy(
        term_names=[str(name) for name in ontology.get("node_ids", range(count))],
        gene_names=gene_names,
        strata=strata,
        children=children,
        genes=np.split(gene[np.argsort(term, kind="stable")], ends[:-1]),
        units=[units(term) for term in range(count)],
    )
