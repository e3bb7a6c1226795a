"""The Gene Ontology hierarchy that wires a DCell model."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from dcell_audit.core.arrays import Array
from dcell_audit.files import limits
from dcell_audit.files.torch_archive import Archive

# Bounds the table of one layer's terms by genes that planning fills.
_LAYER_TERMS = 256


class Stage(NamedTuple):
    """The layers of one stratum. None reads another, so they can be evaluated side by side."""

    layers: list[int]
    spent: list[int]  # the terms whose outputs no later stage reads


class Inputs(NamedTuple):
    """Where each term's inputs lie among those of its layer: its children, then its genes."""

    starts: Array
    gene_starts: Array
    gene_counts: Array  # a term without genes has one input there, which is always zero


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
    def stages(self) -> list[Stage]:
        height = {term: index for index, stratum in enumerate(self.strata) for term in stratum}
        by_height = groupby(range(len(self.layers)), lambda index: height[self.layers[index][0]])
        stages = [Stage(list(layers), []) for _, layers in by_height]
        last_reader = {
            read: stage
            for stage in stages
            for index in stage.layers
            for term in self.layers[index]
            for read in (term, *self.children[term])
        }
        for term, stage in last_reader.items():
            stage.spent.append(term)
        return stages

    @cached_property
    def inputs(self) -> list[Inputs]:
        """Per layer."""
        below = np.array([sum(self.units[child] for child in own) for own in self.children])
        genes = np.array([len(own) for own in self.genes])
        widths, inputs = below + genes.clip(1), []
        for terms in map(np.array, self.layers):
            starts = widths[terms].cumsum() - widths[terms]
            inputs.append(Inputs(starts, starts + below[terms], genes[terms]))
        return inputs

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
