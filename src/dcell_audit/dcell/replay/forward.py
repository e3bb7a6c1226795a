"""DCell's forward pass in evaluation mode, reduced on the fly to a few sums per head."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from dcell_audit.core.arrays import Array, ranges
from dcell_audit.dcell.replay.checkpoint import Weights
from dcell_audit.dcell.replay.hierarchy import Hierarchy
from dcell_audit.dcell.replay.layer import Arithmetic, Layer
from dcell_audit.dcell.replay.plan import FIXED, PROBES, DenseChunk, LayerStates, Plan

# Values per block of states: small enough that the activation's passes stay in the cache.
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class HeadSums:
    """With d a head's departure from its wild type, and w the plan's sample weights."""

    wild: Array  # [terms]
    probes: Array  # [terms, PROBES]: the wild type under another kernel's rounding
    linear: Array  # [terms, k]: the sum of w[:, j] * d over the samples
    square: Array  # [terms]: the sum of w[:, 0] * d**2


class _Sources(NamedTuple):
    table: Tensor  # [sources, units]: what each adds to its term's sums
    constant: Tensor  # [terms, units]: the bias, plus all of the term's own genes
    norms: Tensor  # [terms, units]: of the weights


class Network:
    def __init__(
        self, hierarchy: Hierarchy, weights: list[Weights], precision: str, device: torch.device
    ) -> None:
        self.hierarchy = hierarchy
        self.device = device
        self.arithmetic = Arithmetic(precision)
        self.layers = [Layer(layer, self.arithmetic, device) for layer in weights]

    @torch.inference_mode()
    def evaluate(self, plan: Plan) -> HeadSums:
        count, columns = len(self.hierarchy.units), plan.sparse[0][0].weights.shape[1]
        shapes = [(count,), (count, PROBES), (count, columns), (count,)]
        sums = HeadSums(*(np.zeros(shape) for shape in shapes))
        for layers in plan.sparse:
            self._sparse_pass(layers, sums)
        for chunk in plan.dense:
            self._dense_pass(chunk, sums)
        return sums

    def _sparse_pass(self, plan: list[LayerStates], sums: HeadSums) -> None:
        # Per term: row 0 is its wild-type output, and the others are departures from that.
        outputs: dict[int, Tensor] = {}
        noise = torch.Generator().manual_seed(0)
        # One buffer serves every layer's table of sources, since fresh memory is slow to touch.
        rows = [int(states.sources.max()) + 1 for states in plan]
        sizes = [n * layer.bias.shape[1] for n, layer in zip(rows, self.layers, strict=True)]
        scratch = self._empty(max(sizes))
        steps = zip(self.hierarchy.layers, self.layers, plan, self.hierarchy.spent, strict=True)
        for terms, layer, states, spent in steps:
            inputs = self._sources(terms, layer, outputs, scratch)
            changes, heads = self._sparse_layer(layer, states, inputs, noise)
            outputs.update(zip(terms, changes.split(states.counts.tolist()), strict=True))
            for term in spent:
                del outputs[term]
            firsts = states.firsts
            sums.wild[terms] = heads[firsts]
            sums.probes[terms] = heads[firsts[:, None] + np.arange(1, FIXED)]
            departure = heads - heads[firsts].repeat(states.counts)
            weighted = states.weights * departure[:, None]
            sums.linear[terms] += np.add.reduceat(weighted, firsts)
            sums.square[terms] += np.add.reduceat(weighted[:, 0] * departure, firsts)

    def _sparse_layer(
        self, layer: Layer, states: LayerStates, inputs: _Sources, noise: torch.Generator
    ) -> tuple[Tensor, Array]:
        """Each state's output, as a departure from the wild type, and its head."""
        table, constant, norms = inputs
        units, slots = table.shape[1], np.arange(len(states.counts))
        owners = self._tensor(slots.repeat(states.counts))
        firsts = states.firsts
        sources, starts = self._tensor(states.sources), self._tensor(states.starts)

        # The fixed states go first, since every other state builds on the wild type.
        fixed = (firsts[:, None] + np.arange(FIXED)).ravel()
        lengths = states.starts[fixed + 1] - states.starts[fixed]
        picked = self._tensor(states.sources[ranges(states.starts[fixed], lengths)].astype("i8"))
        z = embedding_bag(picked, table, self._tensor(lengths.cumsum() - lengths), mode="sum")
        z = z.view(len(slots), FIXED, units)
        wild_z = z[:, 0].add_(constant).clone()
        z[:, 1:] += wild_z[:, None]
        self._disturb(z, norms, noise)
        fixed_heads = layer.activate_(z.view(-1, units), self._tensor(slots.repeat(FIXED)))
        self._disturb(fixed_heads.view(-1, FIXED, 1), layer.head.norm(dim=1, keepdim=True), noise)
        wild_out = z[:, 0].clone()
        z[:, 1:] -= wild_out[:, None]

        changes, heads = self._empty(len(owners), units), self._empty(len(owners))
        step = max(_BLOCK_VALUES // units, 1) if self.device.type == "cpu" else len(owners)
        for start in range(0, len(owners), step):
            rows, bounds = slice(start, start + step), starts[start : start + step + 1]
            owner = owners[rows] if len(slots) > 1 else owners[:1]
            links = sources[bounds[0] : bounds[-1]]
            block = embedding_bag(links, table, bounds[:-1] - bounds[0], mode="sum")
            heads[rows] = layer.activate_(block.add_(wild_z.index_select(0, owner)), owner)
            torch.sub(block, wild_out.index_select(0, owner), out=changes[rows])
        changes[self._tensor(fixed)] = z.view(-1, units)
        heads[self._tensor(fixed)] = fixed_heads
        return changes, self.arithmetic.round_(heads).cpu().numpy().astype(np.float64)

    def _sources(
        self, terms: list[int], layer: Layer, outputs: dict[int, Tensor], scratch: Tensor
    ) -> _Sources:
        inputs: list[Tensor | None] = []
        widths, gene_starts, gene_counts, term_widths, row = [], [], [], [], 0
        for term in terms:
            below = [outputs[child] for child in self.hierarchy.children[term]]
            genes = len(self.hierarchy.genes[term])
            own_widths = [child.shape[1] for child in below] + [max(genes, 1)]
            inputs += [*below, None]
            widths += own_widths
            term_widths.append(sum(own_widths))
            row += term_widths[-1]
            gene_starts.append(row - own_widths[-1])
            gene_counts.append(genes)
        blocks = zip(inputs, layer.linear.split(widths), strict=True)
        edges = [(child, block) for child, block in blocks if child is not None]

        sizes = [len(child) for child, _ in edges] + [sum(gene_counts), 1]
        table = scratch[: sum(sizes) * layer.linear.shape[1]].view(sum(sizes), -1)
        *products, deletions, zero = table.split(sizes)
        for (child, block), product in zip(edges, products, strict=True):
            torch.mm(child, block, out=product)
        gene_rows = self._tensor(ranges(np.array(gene_starts), np.array(gene_counts)))
        torch.index_select(layer.linear, 0, gene_rows, out=deletions).neg_()
        zero.zero_()

        def per_term(values: Tensor, lengths: list[int]) -> Tensor:
            if len(lengths) == 1:  # the wide terms, for which a plain sum is much faster
                return values.sum(0, keepdim=True)
            return torch.segment_reduce(values, "sum", lengths=self._tensor(np.array(lengths)))

        constant = (layer.bias - per_term(deletions.double(), gene_counts)).float()
        norms = per_term(layer.linear.square(), term_widths).sqrt()
        return _Sources(table, constant, norms)

    def _disturb(self, sums: Tensor, norms: Tensor, noise: torch.Generator) -> None:
        probes = sums[:, 1:]
        draws = torch.randn(probes.shape, generator=noise, dtype=torch.float32, device="cpu")
        probes.addcmul_(draws.to(self.device), self.arithmetic.doubt(probes, norms[:, None]))

    def _dense_pass(self, chunk: DenseChunk, sums: HeadSums) -> None:
        hierarchy, samples = self.hierarchy, len(chunk.weights)
        present = self._empty(len(hierarchy.gene_names), samples).fill_(1)
        present[self._tensor(chunk.deletions.gene), self._tensor(chunk.deletions.sample)] = 0
        outputs: dict[int, Tensor] = {}
        heads = self._empty(len(hierarchy.units), samples)
        for terms, layer, spent in zip(hierarchy.layers, self.layers, hierarchy.spent, strict=True):
            row = 0
            for term, slot in zip(terms, self._tensor(np.arange(len(terms))[:, None]), strict=True):
                genes = present.index_select(0, self._tensor(hierarchy.genes[term])).T
                z = layer.bias[slot].expand(samples, -1).clone()
                for values in (*(outputs[child] for child in hierarchy.children[term]), genes):
                    z.addmm_(values, layer.linear[row : row + values.shape[1]])
                    row += max(values.shape[1], 1)
                heads[term], outputs[term] = layer.activate_(z, slot), z
            for term in spent:
                del outputs[term]
        departure = self.arithmetic.round_(heads).cpu().numpy() - sums.wild[:, None]
        sums.linear[:] += np.einsum("ts,sk->tk", departure, chunk.weights)
        sums.square[:] += np.einsum("ts,ts,s->t", departure, departure, chunk.weights[:, 0])

    def _tensor(self, values: Array) -> Tensor:
        return torch.from_numpy(values).to(self.device)

    def _empty(self, *shape: int) -> Tensor:
        if self.device.type == "cpu":  # NumPy asks for huge pages, which spares most page faults
            return torch.from_numpy(np.empty(shape, np.float32))
        return torch.empty(shape, dtype=torch.float32, device=self.device)
