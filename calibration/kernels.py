"""DCell's training step, written out and compiled, since torch is ten times slower at this size.

Arrays are [units, samples]. The samples of a step lie group by group, one group for each rank and
accumulated batch, and BatchNorm sees one group at a time. tests/calibration checks the gradients
against torch's autograd.
"""

import numpy as np
from numba import njit

F = np.float32
compiled = njit(fastmath=True, error_model="numpy", cache=True)
# A term's row in the layout: where its parameters, outputs, children and genes begin.
LINKS, GENES, VECTORS, OUTPUT, UNITS, FIRST_CHILD, FIRST_GENE = range(7)
# A term's vectors. The head's bias follows them.
BIAS, GAIN, SHIFT, HEAD = range(4)


@compiled
def rounded(value, dropped_bits):
    unit = np.uint32(np.uint32(1) << np.uint32(dropped_bits))
    return np.uint32((F(value).view(np.uint32) + (unit >> 1)) & ~(unit - np.uint32(1))).view(F)


@compiled
def tanh(x):
    """A continued fraction, within 1e-4 everywhere. Unlike the library's, it vectorises."""
    x = min(max(x, F(-4.97)), F(4.97))
    s = x * x
    top = F(135135) + s * (F(17325) + s * (F(378) + s))
    return x * top / (F(135135) + s * (F(62370) + s * (F(3150) + s * F(28))))


@compiled
def parts(flat, layout, term):
    """A term's weights on its children's outputs and on its genes, its vectors and head bias."""
    row, units = layout[term], layout[term, UNITS]
    end = row[VECTORS] + 4 * units
    return (
        flat[row[LINKS] : row[GENES]].reshape((-1, units)),
        flat[row[GENES] : row[VECTORS]].reshape((-1, units)),
        flat[row[VECTORS] : end].reshape((4, units)),
        flat[end : end + 1],
    )


@compiled
def rows(values, layout, term):
    return values[layout[term, OUTPUT] : layout[term + 1, OUTPUT]]


@compiled
def forward(weights, operands, layout, children, hits, size, bits, running, work):
    """`operands` are the weights as autocast rounds them; `hits` are (annotation, sample) pairs."""
    normed, outputs, _, inverse_spread, heads = work
    samples = heads.shape[1]
    hit_bounds = np.searchsorted(hits[0], layout[:, FIRST_GENE])
    for term in range(len(layout) - 2, -1, -1):
        links, genes, vectors, head_bias = parts(operands, layout, term)
        exact = parts(weights, layout, term)[2]
        z, a, h = rows(normed, layout, term), rows(outputs, layout, term), heads[term]
        wild = vectors[BIAS].copy()
        if layout[term + 1, FIRST_GENE] > layout[term, FIRST_GENE]:
            for gene in range(len(genes)):
                for unit in range(len(z)):
                    wild[unit] += genes[gene, unit]
        for unit in range(len(z)):
            z[unit] = wild[unit]
        row = 0
        for child in children[layout[term, FIRST_CHILD] : layout[term + 1, FIRST_CHILD]]:
            below = rows(outputs, layout, child)
            np.dot(links[row : row + len(below)].T, below, a)
            z += a
            row += len(below)
        for hit in range(hit_bounds[term], hit_bounds[term + 1]):
            for unit in range(len(z)):
                z[unit, hits[1, hit]] -= genes[hits[0, hit] - layout[term, FIRST_GENE], unit]
        h[:] = head_bias[0]
        for unit in range(len(z)):
            at, x, out = layout[term, OUTPUT] + unit, z[unit], a[unit]
            for group in range(samples // size):
                batch = x[group * size : (group + 1) * size]
                mean = variance = F(0)
                for i in range(len(batch)):
                    batch[i] = rounded(batch[i], bits)
                    mean += batch[i]
                mean /= F(size)
                for i in range(len(batch)):
                    variance += (batch[i] - mean) * (batch[i] - mean)
                scale = inverse_spread[at, group] = F(1) / np.sqrt(variance / F(size) + F(1e-5))
                for i in range(len(batch)):
                    batch[i] = (batch[i] - mean) * scale
                if group == 0:
                    running[0, at] += F(0.1) * (mean - running[0, at])
                    running[1, at] += F(0.1) * (variance / F(size - 1) - running[1, at])
            gain, shift, head = exact[GAIN, unit], exact[SHIFT, unit], vectors[HEAD, unit]
            for i in range(samples):
                out[i] = rounded(tanh(rounded(x[i] * gain + shift, bits)), bits)
            for i in range(samples):
                h[i] += head * out[i]
        for i in range(samples):
            h[i] = rounded(h[i], bits)


@compiled
def backward(gradient, weights, operands, layout, children, hits, size, bits, d_heads, work):
    normed, outputs, d_outputs, inverse_spread, _ = work
    samples = d_heads.shape[1]
    hit_bounds = np.searchsorted(hits[0], layout[:, FIRST_GENE])
    d_outputs[:] = 0
    for term in range(len(layout) - 1):
        links, _, vectors, _ = parts(operands, layout, term)
        exact = parts(weights, layout, term)[2]
        d_links, d_genes, d_vectors, d_head_bias = parts(gradient, layout, term)
        z, a = rows(normed, layout, term), rows(outputs, layout, term)
        d_z, d_h = rows(d_outputs, layout, term), d_heads[term]
        for i in range(samples):
            d_h[i] = rounded(d_h[i], bits)
        d_head_bias[0] = d_h.sum()
        for unit in range(len(z)):
            x, out, d, head = z[unit], a[unit], d_z[unit], vectors[HEAD, unit]
            d_head = d_gain = d_shift = d_bias = F(0)
            for i in range(samples):
                d_head += d_h[i] * out[i]
                d[i] = rounded((d[i] + head * d_h[i]) * (F(1) - out[i] * out[i]), bits)
            for group in range(samples // size):
                batch = d[group * size : (group + 1) * size]
                xs = x[group * size : (group + 1) * size]
                total = along = F(0)
                for i in range(len(batch)):
                    total += batch[i]
                    along += batch[i] * xs[i]
                d_shift, d_gain = d_shift + total, d_gain + along
                total, along = total / F(size), along / F(size)
                scale = exact[GAIN, unit] * inverse_spread[layout[term, OUTPUT] + unit, group]
                for i in range(len(batch)):
                    batch[i] = rounded(scale * (batch[i] - total - xs[i] * along), bits)
                    d_bias += batch[i]
            d_vectors[BIAS, unit], d_vectors[GAIN, unit] = d_bias, d_gain
            d_vectors[SHIFT, unit], d_vectors[HEAD, unit] = d_shift, d_head
        if layout[term + 1, FIRST_GENE] > layout[term, FIRST_GENE]:
            for gene in range(len(d_genes)):
                for unit in range(len(z)):
                    d_genes[gene, unit] = d_vectors[BIAS, unit]
        for hit in range(hit_bounds[term], hit_bounds[term + 1]):
            for unit in range(len(z)):
                d_genes[hits[0, hit] - layout[term, FIRST_GENE], unit] -= d_z[unit, hits[1, hit]]
        row = 0
        for child in children[layout[term, FIRST_CHILD] : layout[term + 1, FIRST_CHILD]]:
            below, d_below = rows(outputs, layout, child), rows(d_outputs, layout, child)
            np.dot(below, d_z.T, d_links[row : row + len(below)])
            d_below += np.dot(links[row : row + len(below)], d_z)
            row += len(below)


@compiled
def adam(weights, operands, gradient, first, second, step, rate, clip, bits):
    """Clip and step. AdamW's decay of 1e-6 times the rate is below float32's resolution."""
    shrink = F(min(1.0, clip / (np.sqrt(np.dot(gradient, gradient)) + 1e-6)))
    pace, memory = F(rate / (1 - 0.9**step)), F(1 / (1 - 0.999**step))
    for i in range(len(weights)):
        g = gradient[i] * shrink
        # Values that decay to nothing would turn subnormal, which is very slow.
        first[i] = F(0.9) * first[i] + F(0.1) * g + F(1e-30)
        second[i] = F(0.999) * second[i] + F(0.001) * g * g + F(1e-34)
        weights[i] -= pace * first[i] / (np.sqrt(second[i] * memory) + F(1e-8))
        operands[i] = rounded(weights[i], bits)
