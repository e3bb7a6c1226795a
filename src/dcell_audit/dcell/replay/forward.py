"""DCell's forward pass in evaluation mode, reduced on the fly to a few sums per head."""

import threading
from dataclasses import dataclass
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from dcell_audit.core.arrays import AnyArray, Array, ranges
from dcell_audit.dcell.replay.checkpoint import Weights
from dcell_audit.dcell.replay.dense import dense_outputs
from dcell_audit.dcell.replay.device import Device, Map
from dcell_audit.dcell.replay.hierarchy import Hierarchy
from dcell_audit.dcell.replay.layer import Layer
from dcell_audit.dcell.replay.plan import FIXED, PROBES, DenseChunk, LayerStates, Plan
from dcell_audit.dcell.replay.rounding import Arithmetic


@dataclass(frozen=True)
class HeadSums:
    """With d a head's departure from its wild type, and w the plan's sample weights."""

    wild: Array  # [terms]
    probes: Array  # [terms, PROBES]: the wild type under another kernel's rounding
    linear: Array  # [terms, k]: the sum of w[:, j] * d over the samples
    square: Array  # [terms]: the sum of w[:, 0] * d**2


class _Tile(NamedTuple):
    """One thread's work: some units of one layer, in all of its states."""

    layer: int
    units: slice
    states: LayerStates
    outputs: AnyArray  # [states, these units], to be filled


class Network:
    def __init__(
        self, hierarchy: Hierarchy, weights: list[Weights], precision: str, device: Device
    ) -> None:
        self.hierarchy = hierarchy
        self.weights = weights
        self.arithmetic = Arithmetic(precision)
        self.device = device
        self._of_thread = threading.local()

    def evaluate(self, plan: Plan) -> HeadSums:
        count, columns = len(self.hierarchy.units), plan.sparse[0][0].weights.shape[1]
        shapes = [(count,), (count, PROBES), (count, columns), (count,)]
        sums = HeadSums(*(np.zeros(shape) for shape in shapes))
        with self.device.working() as spread:
            for layers in plan.sparse:
                self._sparse_pass(layers, sums, spread)
            if plan.dense:
                self._dense_passes(plan.dense, sums, spread)
        return sums

    def _sparse_pass(self, plan: list[LayerStates], sums: HeadSums, spread: Map) -> None:
        # Per term: row 0 is its wild-type output, and the others are departures from that.
        outputs: dict[int, AnyArray] = {}
        for stage in self.hierarchy.stages:
            tiles = {index: self._tiles(index, plan[index], outputs) for index in stage.layers}
            work = [tile for own in tiles.values() for tile in own]
            products = spread(partial(self._evaluate_tile, outputs=outputs), work)
            for index, own in tiles.items():
                self._add_heads(index, plan[index], sum(islice(products, len(own))), sums)
            for term in stage.spent:
                del outputs[term]

    def _tiles(self, index: int, states: LayerStates, outputs: dict[int, AnyArray]) -> list[_Tile]:
        """Make room for a layer's outputs, and share out the work of filling it."""
        terms = self.hierarchy.layers[index]
        units = self.hierarchy.units[terms[0]]
        room = self.device.empty(len(states.weights), units)
        for term, span in zip(terms, pairwise([*states.firsts.tolist(), len(room)]), strict=True):
            outputs[term] = room[slice(*span)]
        count = -(-units // self.device.tile_units)
        parts = (slice(units * at // count, units * (at + 1) // count) for at in range(count))
        return [_Tile(index, part, states, room[:, part]) for part in parts]

    def _evaluate_tile(self, tile: _Tile, outputs: dict[int, AnyArray]) -> Array:
        """Fill the tile's outputs, and return its part of each state's head."""
        device, states = self.device, tile.states
        layer = Layer(self.weights[tile.layer], tile.units, self.arithmetic, device)
        table, z = self._sources(tile, layer, outputs)
        (terms, _, units), slots = z.shape, np.arange(len(z))
        products = device.empty(len(states.weights))

        # The fixed states go first, since every other state builds on the wild type.
        wild_z = device.xp.asarray(z[:, 0], copy=True)
        z[:, 1:] += wild_z[:, None]
        norms = device.put(self._weight_norms(tile.layer, layer)[:, None])
        draws = _draws([tile.layer, tile.units.start], terms, PROBES, units)
        z[:, 1:] += device.put(draws) * self.arithmetic.doubt(z[:, 1:], norms)
        fixed = device.put((states.firsts[:, None] + np.arange(FIXED)).ravel())
        products[fixed] = layer.activate_(z.reshape(-1, units), device.put(slots.repeat(FIXED)))
        wild_out = device.xp.asarray(z[:, 0], copy=True)
        z[:, 1:] -= wild_out[:, None]
        tile.outputs[fixed] = z.reshape(-1, units)

        changed, rounds = device.put(states.changed), [device.put(one) for one in states.rounds]
        owners = device.put(slots.repeat(states.counts)[states.changed] if terms > 1 else slots)
        step = max(device.block_values // units, 1)
        for start in range(0, len(changed), step):
            rows = slice(start, start + step)
            owner = owners[rows] if terms > 1 else owners
            block = device.rows(table, rounds[0][rows])
            for sources in (one[rows] for one in rounds[1:] if len(one) > start):
                reached = block[: len(sources)]
                reached += device.rows(table, sources)
            block += device.rows(wild_z, owner)
            products[changed[rows]] = layer.activate_(block, owner)
            block -= device.rows(wild_out, owner)
            tile.outputs[changed[rows]] = block
        return device.fetch(products)

    def _sources(
        self, tile: _Tile, layer: Layer, outputs: dict[int, AnyArray]
    ) -> tuple[AnyArray, AnyArray]:
        """What each source adds to its term's sums, and the sums of the fixed states.

        They are [sources, units] and [terms, FIXED, units]. Probes are departures from row 0.
        """
        hierarchy, device = self.hierarchy, self.device
        terms, inputs = hierarchy.layers[tile.layer], hierarchy.inputs[tile.layer]
        units = layer.linear.shape[1]
        table = self._scratch(tile.states.sources * units).reshape(-1, units)
        z = device.empty(len(terms), FIXED, units)
        z[:], source = 0, 0
        for term, row, own_z in zip(terms, inputs.starts.tolist(), z, strict=True):
            for child in map(outputs.__getitem__, hierarchy.children[term]):
                count, width = child.shape
                product = table[source : source + count]
                device.xp.matmul(child, layer.linear[row : row + width], out=product)
                own_z += product[:FIXED]
                source, row = source + count, row + width

        genes = layer.host_linear.T.take(ranges(inputs.gene_starts, inputs.gene_counts), 1)
        device.xp.negative(device.put(genes).T, out=table[source:])
        constant, having = layer.host_bias.astype(np.float64), inputs.gene_counts > 0
        firsts = inputs.gene_counts.cumsum() - inputs.gene_counts
        constant[having] += np.add.reduceat(genes, firsts[having], 1, np.float64).T
        z[:, 0] += device.put(constant.astype(np.float32))  # in the wild type every gene is present
        return table, z

    def _weight_norms(self, index: int, layer: Layer) -> Array:
        starts = self.hierarchy.inputs[index].starts
        norms: Array = np.sqrt(np.add.reduceat(np.square(layer.host_linear.T), starts, 1)).T
        return norms

    def _scratch(self, size: int) -> AnyArray:
        """Each thread keeps one buffer for its tables, since fresh memory is slow to touch."""
        if len(getattr(self._of_thread, "buffer", ())) <= size:
            self._of_thread.buffer = self.device.empty(2 * size + 1)
        return self._of_thread.buffer[:size]

    def _add_heads(self, index: int, states: LayerStates, products: Array, sums: HeadSums) -> None:
        terms, weights, firsts = self.hierarchy.layers[index], self.weights[index], states.firsts
        heads = products + self.arithmetic.round_(weights.head_bias.copy()).repeat(states.counts)
        probes = firsts[:, None] + np.arange(1, FIXED)
        norms = np.linalg.norm(weights.head, axis=1, keepdims=True)
        draws = _draws([index], *probes.shape)
        heads[probes] += draws * self.arithmetic.doubt(heads[probes], norms)
        heads = self.arithmetic.round_(heads).astype(np.float64)
        sums.wild[terms], sums.probes[terms] = heads[firsts], heads[probes]
        departure = heads - heads[firsts].repeat(states.counts)
        weighted = states.weights.T * departure
        sums.linear[terms] += np.add.reduceat(weighted, firsts, 1).T
        sums.square[terms] += np.add.reduceat(weighted[0] * departure, firsts)

    def _dense_passes(self, chunks: list[DenseChunk], sums: HeadSums, spread: Map) -> None:
        layers = [Layer(own, slice(None), self.arithmetic, self.device) for own in self.weights]
        results = spread(partial(self._dense_heads, layers=layers), chunks)
        for chunk, heads in zip(chunks, results, strict=True):
            departure = heads - sums.wild[:, None]
            sums.linear[:] += departure @ chunk.weights
            sums.square[:] += departure**2 @ chunk.weights[:, 0]

    def _dense_heads(self, chunk: DenseChunk, layers: list[Layer]) -> Array:
        """Every head for every sample, [terms, samples], by plain matrix products."""
        hierarchy, device, samples = self.hierarchy, self.device, len(chunk.weights)
        heads = device.empty(len(hierarchy.units), samples)
        for term, _, head in dense_outputs(hierarchy, layers, chunk.deletions, samples):
            heads[term] = head
        for terms, weights in zip(hierarchy.layers, self.weights, strict=True):
            heads[terms] += device.put(self.arithmetic.round_(weights.head_bias.copy())[:, None])
        return device.fetch(self.arithmetic.round_(heads))


def _draws(seed: list[int], *shape: int) -> Array:
    """Normal noise that is the same on every run, however the threads take their turns."""
    return np.random.default_rng([len(seed), *seed]).standard_normal(shape, np.float32)
